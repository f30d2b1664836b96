"""Recognises probabilities that were rounded or quantised before they were saved."""

import numpy as np

from calib_jax.metrics.arrays import epsilon, ratio, row_blocks, widen

# Predictions saved as text or in half precision sum to 1 only roughly.
SUM_TOLERANCE = 0.01

_DECIMAL_STEPS = (0.1, 0.01, 0.001, 0.0001)
_INTEGER_STEPS = (1 / 127, 1 / 128, 1 / 255, 1 / 256)  # the steps of 8-bit outputs
_STEPS = sorted([*_DECIMAL_STEPS, *_INTEGER_STEPS], reverse=True)
# A handful of rows with one decimal were more likely typed than rounded, so they must sum to 1.
_MIN_ROWS_WITH_ONE_DECIMAL = 20
# Except next to 0 and 1, a larger error is worth reporting even if rounding caused it.
_MAX_SLACK = 0.01


def rounding_step(probs: np.ndarray) -> float:
    """Returns the largest common rounding step that divides every value, or 0 if none does."""
    precision = epsilon(probs)

    def is_multiple(block: np.ndarray, step: float) -> bool:
        values = widen(block)
        distance = abs(values - np.round(values / step) * step)
        return bool(np.all(distance <= 1e-6 + precision * abs(values)))

    steps = _STEPS if len(probs) >= _MIN_ROWS_WITH_ONE_DECIMAL else _STEPS[1:]
    return next(
        (x for x in steps if all(is_multiple(probs[rows], x) for rows in row_blocks(probs))), 0.0
    )


def resolution(probs: np.ndarray) -> float:
    """The step that the values were rounded to, as text or by a 16-bit format, or else 0."""
    if step := rounding_step(probs):
        return step if np.any((probs > 0) & (probs < 1)) else 0.0  # hard labels aren't rounded
    return epsilon(probs) / 2 if probs.dtype.itemsize <= 2 else 0.0


def slack(probability: np.ndarray, step: float) -> np.ndarray:
    """How far below and above each of `[N]` rounded values their mean may have been, as `[2, N]`.

    Rounding errors cancel where the values are spread evenly. They add up, to as much as half a
    step, at 0 and 1 and wherever neighbouring values differ much in frequency.
    """
    if not step:
        return np.zeros((2, len(probability)))
    probability, last = np.minimum(widen(probability), 1), round(1 / step)
    index = np.round(probability * last).astype(int)
    counts = np.bincount(index + 1, minlength=last + 3)
    neighbours = np.stack([counts[:-2], counts[1:-1], counts[2:]])
    fewest, most = neighbours.min(axis=0), neighbours.max(axis=0)
    beyond_chance = np.maximum(most - fewest - 3 * np.sqrt(most + fewest), 0)
    unevenness = ratio(beyond_chance, most, empty=0)
    bias = np.minimum(unevenness * step / 2, _MAX_SLACK)
    bias[neighbours[0] + neighbours[2] == 0] = 0  # nothing suggests that a lone value was rounded
    bias[[0, -1]] = step / 2
    return np.minimum(bias[index], [probability, 1 - probability])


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
