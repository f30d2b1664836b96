"""How well confidence sorts right predictions from wrong ones. Ties share their outcomes."""

from calib_jax.metrics.arrays import Array, namespace, ratio
from calib_jax.metrics.bins import sort_sharing_ties


def auroc(confidence: Array, correct: Array, mask: Array) -> Array:
    xp = namespace(confidence)
    _, right, mask = sort_sharing_ties(confidence, correct, mask)
    wrong = (1 - right) * mask
    wrong_below = xp.cumsum(wrong) - wrong / 2
    return ratio((right * wrong_below).sum(), right.sum() * wrong.sum())


def aurc(confidence: Array, correct: Array, mask: Array) -> Array:
    xp = namespace(confidence)
    _, right, mask = sort_sharing_ties(confidence, correct, mask)
    wrong, mask = ((1 - right) * mask)[::-1], mask[::-1]
    return ratio(ratio(xp.cumsum(wrong), xp.cumsum(mask), empty=0).sum(), mask.sum())
