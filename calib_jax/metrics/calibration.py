"""Binned calibration errors of the top label."""

from calib_jax import _checks
from calib_jax.metrics.arrays import Array, namespace
from calib_jax.metrics.bins import equal_count, equal_width
from calib_jax.metrics.rows import top_label


def ece(probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15) -> Array:
    """Expected calibration error: equal-width bins' `|accuracy - confidence|`, weighted by count.

    >>> float(ece([[0.75, 0.25], [0.875, 0.125]], [0, 1], num_bins=4))
    0.5625
    """
    rows = top_label(probs, labels, mask)
    confidence, correct = rows.values
    return rows.result(equal_width(confidence, correct, rows.mask, num_bins).ece())


def ace(probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15) -> Array:
    """Average calibration error: as `ece`, with an equal weight for each non-empty bin."""
    rows = top_label(probs, labels, mask)
    confidence, correct = rows.values
    return rows.result(equal_width(confidence, correct, rows.mask, num_bins).ace())


def adaptive_ece(
    probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15
) -> Array:
    """AdaECE: `ece` over bins of equal count. Row order never matters, even with ties."""
    rows = top_label(probs, labels, mask)
    confidence, correct = rows.values
    return rows.result(equal_count(confidence, correct, rows.mask, num_bins).ece())


def thresholded_ece(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    num_bins: int = 15,
    threshold: float = 0.6,
) -> Array:
    """TECE: `ece` of the rows with confidence of at least `threshold`, or NaN if there are none."""
    _checks.number_or_array("threshold", threshold, at_least=0, at_most=1)
    rows = top_label(probs, labels, mask)
    confidence, correct = rows.values
    kept = confidence >= namespace(confidence).asarray(threshold).astype(confidence.dtype)
    return rows.result(equal_width(confidence, correct, rows.mask & kept, num_bins).ece())
