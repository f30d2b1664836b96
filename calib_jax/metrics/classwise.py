"""Metrics by class: the calibration of each class's probability, its recall and its confusions."""

from typing import Any

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import (
    Array,
    is_traced,
    max_and_argmax,
    namespace,
    ratio,
    segment_sum,
    widen,
)
from calib_jax.metrics.bins import bin_edges, bin_index, equal_width
from calib_jax.metrics.outcomes import binary_rows
from calib_jax.metrics.rows import Rows, as_array, as_floats, only_labels, read


def classwise_ece(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes the ECE of `probs[:, k]` against `labels == k`, averaged over the classes k.

    Every probability is included, even those that are 0.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.

    Returns:
      A scalar from 0 to 1. Lower is better.
    """
    rows = read(only_labels, "probs", probs, labels, mask, weights=weights)
    probs = namespace(*rows.values).asarray(as_floats(probs))
    gaps = class_gaps(probs, rows.values[0], rows.counts, num_bins)
    return rows.result(ratio(abs(gaps).sum(), rows.counts.sum()) / probs.shape[1])


def positive_class_ece(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    num_bins: int = 15,
) -> Array:
    """Computes the ECE of the positive class's probability, for a binary classifier.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      num_bins: the number of equal-width bins.

    Returns:
      A scalar from 0 to 1. Lower is better.

    Example:
      >>> float(positive_class_ece([0.25, 0.25], [0, 1]))
      0.25
    """
    rows = positive_rows(probs, labels, mask, weights)
    probability, is_positive = rows.values
    return rows.result(equal_width(probability, is_positive, rows.counts, num_bins).ece())


def confusion_matrix(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Counts the rows by true class and by most probable class.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights, which are summed in place of the counts.

    Returns:
      `[K, K]` floats. As in scikit-learn, a row is a true class and a column a predicted class.

    Example:
      >>> confusion_matrix([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 1, 1]).tolist()
      [[1.0, 0.0], [1.0, 1.0]]
    """
    rows = read(_true_and_predicted, "probs", probs, labels, mask, weights=weights)
    (labels, predicted), size = rows.values, as_array(probs).shape[1]
    xp, cells = namespace(labels), labels * size + predicted
    counts = rows.mask if weights is None else xp.where(rows.mask, widen(xp.asarray(weights)), 0)
    return rows.result(segment_sum(counts, cells, size**2).reshape(size, size))


def recall_by_class(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the fraction of each class's rows that are predicted as that class.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      `[K]` recalls, with NaN for a class that has no rows.

    Example:
      >>> recall_by_class([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 1, 1]).tolist()
      [1.0, 0.5]
    """
    rows = read(_true_and_predicted, "probs", probs, labels, mask, weights=weights)
    (labels, predicted), size = rows.values, as_array(probs).shape[1]
    found = segment_sum(rows.counts * (predicted == labels), labels, size)
    return rows.result(ratio(found, segment_sum(rows.counts, labels, size)))


def balanced_accuracy(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the mean recall of the classes that occur, so that a rare class counts in full.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1.
    """
    recalls = recall_by_class(probs, labels, mask=mask, weights=weights)
    return namespace(recalls).nanmean(recalls)


def positive_rows(probs: Array, labels: Array, mask: Array | None, weights: Array | None) -> Rows:
    """Validates two classes' predictions. The values are class 1's probability and outcome."""
    probs = as_array(probs)
    if probs.ndim == 1:
        return binary_rows("probability", probs, "labels", labels, mask, weights)
    if probs.shape[1:] != (2,):
        raise InputError(f"probs must have shape [rows] or [rows, 2], got {probs.shape}.")
    return read(_positive, "probs", probs, labels, mask, weights=weights)


def class_gaps(probs: Array, labels: Array, counts: Array, num_bins: int) -> Array:
    """Sums probability minus outcome (0 or 1) by class and bin, as `[K, num_bins]`."""
    kept = counts > 0
    if not is_traced(probs, labels, counts):
        one_group = np.zeros(kept.sum(), int)
        return class_gaps_by_group(probs[kept], labels[kept], one_group, counts[kept], num_bins)[0]
    xp = namespace(probs, labels, counts)
    classes = xp.arange(probs.shape[1])[None]
    gaps = xp.where(kept[:, None], widen(probs) - (labels[:, None] == classes), 0)
    cells = classes * num_bins + bin_index(probs, num_bins)
    chunk = 1024 * probs.shape[1]
    gaps = (gaps * counts[:, None]).ravel()
    return segment_sum(gaps, cells.ravel(), classes.size * num_bins, chunk).reshape(-1, num_bins)


def class_gaps_by_group(
    probs: np.ndarray, labels: np.ndarray, groups: np.ndarray, counts: np.ndarray, num_bins: int
) -> np.ndarray:
    """Computes `class_gaps` for each group of rows, as `[groups, K, num_bins]`.

    Most probabilities fall in the first bin. For speed, only the others are binned, and the first
    bin gets the remainder of each column's sum.
    """
    from scipy import sparse

    size, num_classes = probs.shape
    shape = (groups.max(initial=0) + 1, num_classes, num_bins)

    def binned(rows: np.ndarray, classes: np.ndarray, values: Any) -> np.ndarray:
        bins = bin_index(probs[rows, classes], num_bins)
        cells = np.ravel_multi_index((groups[rows], classes, bins), shape)
        sums = np.bincount(cells, values * counts[rows], np.prod(shape))
        return sums.reshape(shape).astype(float)

    first_edge = np.r_[bin_edges(num_bins, probs.dtype), np.inf][0]
    rows, classes = np.nonzero(probs > first_edge)
    gaps = binned(rows, classes, widen(probs[rows, classes]))
    membership = sparse.csc_array((widen(counts), groups, np.arange(size + 1)), (shape[0], size))
    gaps[..., 0] = membership @ widen(probs) - gaps.sum(axis=-1)
    # `probs` may hold only some of the classes, so a label can be out of range.
    rows = np.flatnonzero((labels >= 0) & (labels < num_classes))
    return gaps - binned(rows, labels[rows], 1.0)


def _positive(probs: Array, labels: Array) -> tuple[Array, Array]:
    return probs[:, 1], labels == 1


def _true_and_predicted(probs: Array, labels: Array) -> tuple[Array, Array]:
    return labels, max_and_argmax(probs)[1]
