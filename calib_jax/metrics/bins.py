"""Sorts confidences into bins and sums over each."""

from typing import Any, NamedTuple

import numpy as np

from calib_jax import _checks
from calib_jax.metrics.arrays import Array, namespace, ratio, segment_sum, widen

_FEW_BINS = 32  # up to here, comparing with every edge is faster than a binary search


class Bins(NamedTuple):
    """Sums for each bin, along the last axis. They add over batches; ECE itself does not.

    `gap` is the sum of confidence minus correctness: it stays small, so it keeps its precision.
    """

    count: Array  # type: ignore[assignment]
    correct: Array
    gap: Array

    def accuracy(self) -> Array:
        return ratio(self.correct.sum(axis=-1), self.count.sum(axis=-1))

    def confidence(self) -> Array:
        return self.accuracy() + ratio(self.gap.sum(axis=-1), self.count.sum(axis=-1))

    def ece(self) -> Array:
        return ratio(abs(self.gap).sum(axis=-1), self.count.sum(axis=-1))

    def ace(self) -> Array:
        gaps = ratio(abs(self.gap), self.count, empty=0)
        return ratio(gaps.sum(axis=-1), (self.count > 0).sum(axis=-1))

    def maximum(self) -> Array:
        largest = ratio(abs(self.gap), self.count, empty=0).max(axis=-1)
        return namespace(largest).where(self.count.sum(axis=-1) > 0, largest, np.nan)[()]

    def debiased_rms(self) -> Array:
        xp = namespace(self.gap)
        accuracy, gap = (ratio(sums, self.count, empty=0) for sums in (self.correct, self.gap))
        squares = xp.where(
            self.count > 1, gap**2 - ratio(accuracy * (1 - accuracy), self.count - 1), 0
        )
        return xp.sqrt(
            xp.maximum(ratio((self.count * squares).sum(axis=-1), self.count.sum(axis=-1)), 0)
        )


def bin_edges(num_bins: int, dtype: Any) -> np.ndarray:
    """The inner edges, rounded as the confidences were, so that 0.6 equals 9/15 in any dtype."""
    _checks.num_bins(num_bins)
    return widen((np.arange(1, num_bins) / num_bins).astype(dtype))


def bin_index(confidence: Array, num_bins: int) -> Array:
    """Each confidence's `(lo, hi]` bin. 0 joins the first, and rounding above 1 the last."""
    edges = bin_edges(num_bins, confidence.dtype)
    xp, confidence = namespace(confidence), widen(confidence)
    if xp is np and num_bins <= _FEW_BINS:
        start = np.zeros(confidence.shape, np.uint8)
        return sum(((confidence > edge).view(np.uint8) for edge in edges), start).astype(int)
    return xp.searchsorted(edges, confidence, side="left")


def equal_width(confidence: Array, correct: Array, mask: Array, num_bins: int) -> Bins:
    return _sum_by_bin(bin_index(confidence, num_bins), confidence, correct, mask, num_bins)


def equal_count(confidence: Array, correct: Array, mask: Array, num_bins: int) -> Bins:
    """Rank i of N goes to bin `floor(i * num_bins / N)`. Ties share their mean correctness."""
    _checks.num_bins(num_bins)
    xp = namespace(confidence)
    confidence, correct, mask = sort_sharing_ties(confidence, correct, mask)
    # Bin b starts at rank ceil(b N / B), worked out so that it can't overflow 32 bits.
    whole, remainder = divmod(mask.sum(), num_bins)
    later_bins = xp.arange(1, num_bins)
    starts = later_bins * whole - (-later_bins * remainder // num_bins)
    index = xp.searchsorted(starts, xp.arange(len(mask)), side="right")
    return _sum_by_bin(index, confidence, correct, mask, num_bins)


def sort_sharing_ties(confidence: Array, correct: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Rows by rising confidence, masked ones last, each with the mean correctness of its ties."""
    xp = namespace(confidence)
    keys = xp.where(mask, widen(confidence), np.inf)
    order = xp.argsort(keys)
    keys = keys[order]
    tie = xp.cumsum(xp.concatenate([xp.zeros(1, bool), keys[1:] != keys[:-1]]))[: len(keys)]
    mask = mask[order]
    shared = ratio(
        segment_sum(correct[order] & mask, tie, len(keys)), segment_sum(mask, tie, len(keys)), 0
    )
    return confidence[order], shared[tie], mask


def _sum_by_bin(index: Array, confidence: Array, correct: Array, mask: Array, size: int) -> Bins:
    xp = namespace(confidence)
    gap = xp.where(mask, widen(confidence) - correct, 0)
    return Bins(*(segment_sum(values, index, size) for values in (mask, correct * mask, gap)))
