"""Recognises probabilities that were rounded or quantised before they were saved."""

import jax.numpy as jnp
import numpy as np

from calib_jax.metrics.arrays import row_blocks, widen

# Predictions saved as text or in half precision sum to 1 only roughly.
SUM_TOLERANCE = 0.01

_DECIMAL_STEPS = (0.1, 0.01, 0.001, 0.0001)
_INTEGER_STEPS = (1 / 127, 1 / 128, 1 / 255, 1 / 256)  # of 8-bit outputs
_STEPS = sorted([*_DECIMAL_STEPS, *_INTEGER_STEPS], reverse=True)
# A few rows with one decimal were more likely typed than rounded, so their sums must be right.
_FEWEST_ROWS_WITH_ONE_DECIMAL = 20


def rounding_step(probs: np.ndarray) -> float:
    """The coarsest usual step of which every value is a multiple, or 0 if there is none."""
    precision = float(jnp.finfo(probs.dtype).eps)

    def fits(block: np.ndarray, step: float) -> bool:
        values = widen(block)
        distance = abs(values - np.round(values / step) * step)
        return bool(np.all(distance <= 1e-6 + precision * abs(values)))

    steps = _STEPS if len(probs) >= _FEWEST_ROWS_WITH_ONE_DECIMAL else _STEPS[1:]
    return next((x for x in steps if all(fits(probs[rows], x) for rows in row_blocks(probs))), 0.0)


def unexplained_sums(probs: np.ndarray) -> np.ndarray:
    """`[N]`: whether a row's sum is further from 1 than the array's rounding can explain."""
    totals = probs.sum(axis=1, dtype=float)
    is_off = abs(totals - 1) > SUM_TOLERANCE + 1e-6
    if not is_off.any() or not (step := rounding_step(probs)):
        return is_off
    if step == _STEPS[0] and is_off.all():  # rounding would leave some rows' sums right
        return is_off
    most_gained = np.count_nonzero(probs, axis=1) * step / 2
    # Casting to an integer cuts off up to a whole step, where rounding loses at most half of one.
    most_lost = probs.shape[1] * (step if step in _INTEGER_STEPS else step / 2)
    return is_off & (
        (totals == 0) | (totals - 1 > most_gained + 1e-6) | (1 - totals > most_lost + 1e-6)
    )


def look_like_probabilities(values: np.ndarray) -> bool:
    """Whether `[N, K]` values are all non-negative, in rows that sum to 1."""
    # The first row settles it for nearly all real logits, without a pass over the rest.
    return all(
        rows.min() >= 0 and rows.max() <= 1 + SUM_TOLERANCE for rows in (values[:1], values)
    ) and not np.any(unexplained_sums(values))
