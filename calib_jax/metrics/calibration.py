"""Metrics of the confidence, which is the probability of the predicted (top) class."""

from calib_jax.metrics.arrays import Array
from calib_jax.metrics.outcomes import top_label


def ece(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes the expected calibration error (ECE) of the top label.

    Rows are grouped into bins by confidence. The ECE is the mean of the bins'
    `|accuracy - mean confidence|`, weighted by their numbers of rows.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.

    Returns:
      A scalar from 0 to 1. Lower is better.

    Example:
      >>> float(ece([[0.75, 0.25], [0.875, 0.125]], [0, 1], num_bins=4))
      0.5625
    """
    return top_label(probs, labels, mask=mask, weights=weights).ece(num_bins=num_bins)


top_label_ece = ece


def ace(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes the average calibration error: like `ece`, but non-empty bins count equally.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.

    Returns:
      A scalar from 0 to 1. Lower is better.
    """
    return top_label(probs, labels, mask=mask, weights=weights).ace(num_bins=num_bins)


def adaptive_ece(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes the adaptive ECE (AdaECE), whose bins hold equal numbers of rows.

    Rows with tied confidences are given their mean correctness, so the order of the rows never
    matters.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-count bins.

    Returns:
      A scalar from 0 to 1. Lower is better.
    """
    return top_label(probs, labels, mask=mask, weights=weights).adaptive_ece(num_bins=num_bins)


def thresholded_ece(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
    threshold: float = 0.6,
) -> Array:
    """Computes the thresholded ECE (TECE): the ECE of the confident rows only.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.
      threshold: the lowest confidence that is included.

    Returns:
      A scalar from 0 to 1, or NaN if no row reaches the threshold.
    """
    top = top_label(probs, labels, mask=mask, weights=weights)
    return top.thresholded_ece(num_bins=num_bins, threshold=threshold)


def thresholded_ece_curve(
    probs: Array,
    labels: Array,
    thresholds: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes `thresholded_ece` at several thresholds.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      thresholds: `[T]` confidence thresholds in [0, 1].
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.

    Returns:
      `[T]` values, with NaN for a threshold that no row reaches.
    """
    top = top_label(probs, labels, mask=mask, weights=weights)
    return top.thresholded_ece_curve(thresholds, num_bins=num_bins)


def maximum_calibration_error(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes the largest `|accuracy - mean confidence|` of any non-empty bin.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.

    Returns:
      A scalar from 0 to 1. Lower is better.
    """
    top = top_label(probs, labels, mask=mask, weights=weights)
    return top.maximum_calibration_error(num_bins=num_bins)


def debiased_rms_calibration_error(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes the RMS calibration error, corrected for sampling noise (Kumar et al., 2019).

    A bin of n rows contributes `gap ** 2 - accuracy * (1 - accuracy) / (n - 1)`, where the gap is
    its accuracy minus its mean confidence. A bin of one row contributes 0. The result is the square
    root of the mean contribution, weighted by n.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.

    Returns:
      A scalar from 0 to 1. It is 0 if the mean contribution is negative.
    """
    top = top_label(probs, labels, mask=mask, weights=weights)
    return top.debiased_rms_calibration_error(num_bins=num_bins)


def smooth_ece(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes SmoothECE, which uses a kernel in place of bins (Błasiok and Nakkiran, 2023).

    It integrates `|mean(kernel(t, confidence) * (correct - confidence))|` over t in [0, 1]. The
    kernel is a Gaussian that is reflected at both ends, and its bandwidth is chosen to equal the
    result.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1. Lower is better.
    """
    return top_label(probs, labels, mask=mask, weights=weights).smooth_ece()


def auroc(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the area under the ROC curve for telling correct predictions from wrong ones.

    This is the probability that a correct prediction is more confident than a wrong one. Ties count
    as one half.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1, where higher is better. It is NaN if all predictions are correct, or all
      are wrong.
    """
    return top_label(probs, labels, mask=mask, weights=weights).auroc()


def aurc(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the area under the risk-coverage curve.

    This is the error rate of the k most confident rows, averaged over k from 1 to N.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1. Lower is better.
    """
    return top_label(probs, labels, mask=mask, weights=weights).aurc()


def augrc(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the area under the generalised risk-coverage curve (Traub et al., 2024).

    The curve shows the fraction of all rows that are both accepted and wrong, against the fraction
    that are accepted. Unlike `aurc`, it isn't dominated by the few most confident rows.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 0.5. Lower is better.

    Example:
      >>> float(augrc([[0.9, 0.1], [0.6, 0.4]], [0, 1]))
      0.125
    """
    return top_label(probs, labels, mask=mask, weights=weights).augrc()
