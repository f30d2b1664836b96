"""Calibration of each class's own probability, whether or not that class is on top."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, is_traced, ratio, segment_sum, widen
from calib_jax.metrics.bins import bin_edges, bin_index, equal_width
from calib_jax.metrics.outcomes import binary_rows
from calib_jax.metrics.rows import Rows, as_array, as_floats, only_labels, read


def classwise_ece(
    probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15
) -> Array:
    """The mean over classes of the ECE of `probs[:, k]` against `labels == k`. Zeros count."""
    probs, rows = checked_probs(probs, labels, mask)
    gaps = class_gaps(probs, rows.values[0], rows.mask, num_bins)
    return rows.result(ratio(abs(gaps).sum(), rows.mask.sum()) / probs.shape[1])


def positive_class_ece(
    probs: Array, labels: Array, *, mask: Array | None = None, num_bins: int = 15
) -> Array:
    """For two classes, the ECE of class 1's probability, given as `[N]` or within `[N, 2]`."""
    probs = as_array(probs)
    if probs.ndim == 1:
        rows = binary_rows("probability", probs, "labels", labels, mask)
    elif probs.shape[1:] == (2,):
        rows = read(_positive, "probs", probs, labels, mask)
    else:
        raise InputError(f"probs must have shape [rows] or [rows, 2], got {probs.shape}.")
    chance, happened = rows.values
    return rows.result(equal_width(chance, happened, rows.mask, num_bins).ece())


def checked_probs(probs: Array, labels: Array, mask: Array | None) -> tuple[Array, Rows]:
    """The probabilities, on the host unless traced, and rows that hold the checked labels."""
    probs = as_floats(probs)
    rows = read(only_labels, "probs", probs, labels, mask)
    return jnp.asarray(probs) if is_traced(rows.values[0]) else np.asarray(probs), rows


def class_gaps(probs: Array, labels: Array, mask: Array, num_bins: int) -> Array:
    """`[K, num_bins]` sums of probability minus outcome."""
    if not is_traced(probs, labels, mask):
        return class_gaps_by_group(probs[mask], labels[mask], np.zeros(mask.sum(), int), num_bins)[
            0
        ]
    classes = jnp.arange(probs.shape[1])[None]
    gaps = jnp.where(mask[:, None], widen(probs) - (labels[:, None] == classes), 0)
    cells = classes * num_bins + bin_index(probs, num_bins)
    chunk = 1024 * probs.shape[1]
    sums = segment_sum(gaps.ravel(), cells.ravel(), classes.size * num_bins, chunk)
    return sums.reshape(-1, num_bins)


def class_gaps_by_group(
    probs: np.ndarray, labels: np.ndarray, groups: np.ndarray, num_bins: int
) -> np.ndarray:
    """`class_gaps` for each group of rows. Only the few entries above the first bin are binned."""
    from scipy import sparse

    size, num_classes = probs.shape
    shape = (groups.max(initial=0) + 1, num_classes, num_bins)

    def binned(rows: np.ndarray, classes: np.ndarray, values: Any) -> np.ndarray:
        bins = bin_index(probs[rows, classes], num_bins)
        cells = np.ravel_multi_index((groups[rows], classes, bins), shape)
        return np.bincount(cells, values, np.prod(shape)).reshape(shape).astype(float)

    first_edge = np.r_[bin_edges(num_bins, probs.dtype), np.inf][0]
    rows, classes = np.nonzero(probs > first_edge)
    gaps = binned(rows, classes, widen(probs[rows, classes]))
    membership = sparse.csc_array((np.ones(size), groups, np.arange(size + 1)), (shape[0], size))
    gaps[..., 0] = membership @ widen(probs) - gaps.sum(axis=-1)
    rows = np.flatnonzero((labels >= 0) & (labels < num_classes))  # `probs` may be some columns
    return gaps - binned(rows, labels[rows], None)


def _positive(probs: Array, labels: Array) -> tuple[Array, Array]:
    return probs[:, 1], labels == 1
