"""Measures how well confidence ranks correct predictions above wrong ones."""

from calib_jax.metrics.arrays import Array, namespace, ratio
from calib_jax.metrics.bins import sort_averaging_ties


def auroc(confidence: Array, correct: Array, mask: Array) -> Array:
    xp = namespace(confidence)
    _, right, mask = sort_averaging_ties(confidence, correct, mask)
    wrong = (1 - right) * mask
    wrong_below = xp.cumsum(wrong) - wrong / 2
    return ratio((right * wrong_below).sum(), right.sum() * wrong.sum())


def aurc(confidence: Array, correct: Array, mask: Array) -> Array:
    xp = namespace(confidence)
    _, right, mask = sort_averaging_ties(confidence, correct, mask)
    wrong, mask = ((1 - right) * mask)[::-1], mask[::-1]
    return ratio(ratio(xp.cumsum(wrong), xp.cumsum(mask), empty=0).sum(), mask.sum())
