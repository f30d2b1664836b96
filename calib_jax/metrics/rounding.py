"""Recognises probabilities that were rounded or quantised before they were saved."""

import jax.numpy as jnp
import numpy as np

from calib_jax.metrics.arrays import row_blocks, widen

# Predictions saved as text or in half precision sum to 1 only roughly.
SUM_TOLERANCE = 0.01

_DECIMAL_STEPS = (0.1, 0.01, 0.001, 0.0001)
_INTEGER_STEPS = (1 / 127, 1 / 128, 1 / 255, 1 / 256)  # the steps of 8-bit outputs
_STEPS = sorted([*_DECIMAL_STEPS, *_INTEGER_STEPS], reverse=True)
# A handful of rows with one decimal were more likely typed than rounded, so they must sum to 1.
_MIN_ROWS_WITH_ONE_DECIMAL = 20


def rounding_step(probs: np.ndarray) -> float:
    """Returns the largest common rounding step that divides every value, or 0 if none does."""
    precision = float(jnp.finfo(probs.dtype).eps)

    def is_multiple(block: np.ndarray, step: float) -> bool:
        values = widen(block)
        distance = abs(values - np.round(values / step) * step)
        return bool(np.all(distance <= 1e-6 + precision * abs(values)))

    steps = _STEPS if len(probs) >= _MIN_ROWS_WITH_ONE_DECIMAL else _STEPS[1:]
    return next(
        (x for x in steps if all(is_multiple(probs[rows], x) for rows in row_blocks(probs))), 0.0
    )


def unexplained_sums(probs: np.ndarray) -> np.ndarray:
    """Returns `[N]` booleans, true where a row's sum is further from 1 than rounding explains."""
    totals = probs.sum(axis=1, dtype=float)
    is_off = abs(totals - 1) > SUM_TOLERANCE + 1e-6
    if not is_off.any() or not (step := rounding_step(probs)):
        return is_off
    if step == _STEPS[0] and is_off.all():  # after rounding, some rows would still sum to 1
        return is_off
    max_excess = np.count_nonzero(probs, axis=1) * step / 2
    # Casting to an integer truncates by up to a full step, while rounding loses at most half.
    max_deficit = probs.shape[1] * (step if step in _INTEGER_STEPS else step / 2)
    return is_off & (
        (totals == 0) | (totals - 1 > max_excess + 1e-6) | (1 - totals > max_deficit + 1e-6)
    )


def look_like_probabilities(values: np.ndarray) -> bool:
    """Whether `[N, K]` values are all non-negative, in rows that sum to 1."""
    # Checking the first row first rejects nearly all real logits without a pass over the array.
    return all(
        rows.min() >= 0 and rows.max() <= 1 + SUM_TOLERANCE for rows in (values[:1], values)
    ) and not np.any(unexplained_sums(values))
