"""Compares probabilities with a threshold, so that a change of number format changes no decision.

0.7 is 0.699999988 in float32. A threshold that was fitted in one format must treat both alike.
"""

import numpy as np

from calib_jax.metrics.arrays import Array, widen

TOLERANCE = 1e-6  # above the error of float32, and of text with six decimals
_WIDEST_MARGIN = 0.0025  # above the error of float16 and bfloat16


def tolerance(threshold: Array) -> Array:
    """It shrinks next to 0 and 1, where a confident model's probabilities lie close together."""
    return np.minimum(np.minimum(abs(threshold), abs(1 - abs(threshold))) / 4, TOLERANCE)


def is_above(values: Array, threshold: float) -> Array:
    return widen(values) > threshold + tolerance(threshold)


def is_at_least(values: Array, threshold: float) -> Array:
    return widen(values) >= threshold - tolerance(threshold)


def just_above(ascending: np.ndarray, value: float) -> float:
    """If several of the sorted values tie at `value`, a number between it and the next one."""
    first = np.searchsorted(ascending, value - tolerance(value), side="left")
    end = np.searchsorted(ascending, value + tolerance(value), side="right")
    if end - first < 2:
        return float(value)
    following = ascending[end] if end < len(ascending) else np.ceil(value)
    return float(value + min((following - value) / 2, _WIDEST_MARGIN))


def just_below(ascending: np.ndarray, value: float) -> float:
    return 0.0 - just_above(-ascending[::-1], -value)


def most_probable(probs: np.ndarray) -> np.ndarray:
    """Each row's most probable class. Of several that tie, it is the first."""
    return (probs >= probs.max(axis=1, keepdims=True) - TOLERANCE).argmax(axis=1)
