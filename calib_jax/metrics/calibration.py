"""Metrics of the top label's confidence, from `[N, K]` probabilities."""

from calib_jax.metrics.arrays import Array
from calib_jax.metrics.outcomes import top_label


def ece(probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15) -> Array:
    """Expected calibration error: equal-width bins' `|accuracy - confidence|`, weighted by count.

    >>> float(ece([[0.75, 0.25], [0.875, 0.125]], [0, 1], num_bins=4))
    0.5625
    """
    return top_label(probs, labels, mask=mask).ece(num_bins=num_bins)


top_label_ece = ece


def ace(probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15) -> Array:
    """Average calibration error: as `ece`, with an equal weight for each non-empty bin."""
    return top_label(probs, labels, mask=mask).ace(num_bins=num_bins)


def adaptive_ece(
    probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15
) -> Array:
    """AdaECE: `ece` over bins of equal count. Row order never matters, even with ties."""
    return top_label(probs, labels, mask=mask).adaptive_ece(num_bins=num_bins)


def thresholded_ece(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    num_bins: int = 15,
    threshold: float = 0.6,
) -> Array:
    """TECE: `ece` of the rows with confidence of at least `threshold`, or NaN if there are none."""
    return top_label(probs, labels, mask=mask).thresholded_ece(
        num_bins=num_bins, threshold=threshold
    )


def thresholded_ece_curve(
    probs: Array, labels: Array, thresholds: Array, *, mask: Array | None = None, num_bins: int = 15
) -> Array:
    """`thresholded_ece` at each of the thresholds."""
    return top_label(probs, labels, mask=mask).thresholded_ece_curve(thresholds, num_bins=num_bins)


def maximum_calibration_error(
    probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15
) -> Array:
    """The largest `|accuracy - confidence|` of a non-empty equal-width bin."""
    return top_label(probs, labels, mask=mask).maximum_calibration_error(num_bins=num_bins)


def debiased_rms_calibration_error(
    probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15
) -> Array:
    """The root of the weighted mean squared gap, less its sampling noise (Kumar et al., 2019).

    A bin of n rows adds `gap ** 2 - accuracy * (1 - accuracy) / (n - 1)`, or nothing if n is 1.
    A negative total counts as 0.
    """
    return top_label(probs, labels, mask=mask).debiased_rms_calibration_error(num_bins=num_bins)


def smooth_ece(probs: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """SmoothECE, which has no bins (Błasiok and Nakkiran, 2023).

    It integrates `|mean(kernel(t, confidence) * (correct - confidence))|` over t in [0, 1], with a
    Gaussian kernel reflected at both ends, at the bandwidth that equals the result.
    """
    return top_label(probs, labels, mask=mask).smooth_ece()


def auroc(probs: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """The chance that a right prediction is more confident than a wrong one. Ties count half.

    It is NaN if all are right or all wrong.
    """
    return top_label(probs, labels, mask=mask).auroc()


def aurc(probs: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """Area under the risk-coverage curve: the mean over k of the k most confident rows' error."""
    return top_label(probs, labels, mask=mask).aurc()
