"""Groups confidences into bins, and computes the sums that the binned metrics need."""

from typing import Any, NamedTuple

import numpy as np

from calib_jax._utils import checks
from calib_jax.metrics.arrays import Array, namespace, ratio, segment_sum, widen

_MAX_BINS_FOR_LINEAR_SEARCH = 32  # with so few, comparing with every edge beats a binary search


class Bins(NamedTuple):
    """Sums for each bin, along the last axis. Unlike ECE itself, they can be added over batches.

    Attributes:
      count: the number of rows.
      correct: the number of correct predictions.
      gap: the sum of confidence minus correctness. It stays small, so it loses less precision than
        a sum of confidences would.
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
    """Returns the inner edges, rounded to the confidences' dtype so that 0.6 always equals 9/15."""
    checks.num_bins(num_bins)
    return widen((np.arange(1, num_bins) / num_bins).astype(dtype))


def bin_index(confidence: Array, num_bins: int) -> Array:
    """Returns each confidence's `(lo, hi]` bin. 0 is in the first, and above 1 is in the last."""
    edges = bin_edges(num_bins, confidence.dtype)
    xp, confidence = namespace(confidence), widen(confidence)
    if xp is np and num_bins <= _MAX_BINS_FOR_LINEAR_SEARCH:
        start = np.zeros(confidence.shape, np.uint8)
        return sum(((confidence > edge).view(np.uint8) for edge in edges), start).astype(int)
    return xp.searchsorted(edges, confidence, side="left")


def equal_width(confidence: Array, correct: Array, counts: Array, num_bins: int) -> Bins:
    """Computes the sums over bins of equal width. `counts` is a mask, or each row's weight."""
    return _sum_by_bin(bin_index(confidence, num_bins), confidence, correct, counts, num_bins)


def equal_count(confidence: Array, correct: Array, counts: Array, num_bins: int) -> Bins:
    """Computes the sums over bins of equal count: rank i is in bin `floor(i * num_bins / N)`."""
    checks.num_bins(num_bins)
    xp = namespace(confidence)
    confidence, correct, counts = sort_averaging_ties(confidence, correct, counts)
    if counts.dtype != bool:
        return _equal_weight(confidence, correct, counts, num_bins)
    # Bin b starts at rank ceil(b N / B), computed so that it can't overflow 32 bits.
    rows_per_bin, remainder = divmod(counts.sum(), num_bins)
    later_bins = xp.arange(1, num_bins)
    starts = later_bins * rows_per_bin - (-later_bins * remainder // num_bins)
    index = xp.searchsorted(starts, xp.arange(len(counts)), side="right")
    return _sum_by_bin(index, confidence, correct, counts, num_bins)


def sort_averaging_ties(
    confidence: Array, correct: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Sorts rows by increasing confidence, with masked rows last.

    Each row's correctness is replaced by the mean over the rows with the same confidence, so that
    the order of ties doesn't matter.
    """
    xp = namespace(confidence)
    keys = xp.where(counts > 0, widen(confidence), np.inf)
    order = xp.argsort(keys)
    keys = keys[order]
    tie_group = xp.cumsum(xp.concatenate([xp.zeros(1, bool), keys[1:] != keys[:-1]]))[: len(keys)]
    counts = counts[order]
    mean_correct = ratio(
        segment_sum(correct[order] * counts, tie_group, len(keys)),
        segment_sum(counts, tie_group, len(keys)),
        0,
    )
    return confidence[order], mean_correct[tie_group], counts


def _equal_weight(confidence: Array, correct: Array, weights: Array, num_bins: int) -> Bins:
    """As `equal_count` on sorted rows. A row that spans an edge is shared between the bins."""
    xp = namespace(confidence)
    running = [
        xp.concatenate([xp.zeros(1), xp.cumsum(values * weights)])
        for values in (1, correct, widen(confidence) - correct)
    ]
    edges = xp.ceil(xp.arange(num_bins + 1) * running[0][-1] / num_bins - 1e-6)
    return Bins(*(xp.diff(xp.interp(edges, running[0], sums)) for sums in running))


def _sum_by_bin(index: Array, confidence: Array, correct: Array, counts: Array, size: int) -> Bins:
    gap = widen(confidence) - correct
    gap = namespace(gap).where(counts, gap, 0) if counts.dtype == bool else gap * counts
    return Bins(*(segment_sum(values, index, size) for values in (counts, correct * counts, gap)))
