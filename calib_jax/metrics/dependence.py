"""How much weights, and rows that depend on each other, increase the sampling noise."""

from typing import Any

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, ratio, widen
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.outcomes import TopLabel, counts_of, from_confidence
from calib_jax.metrics.sample import Sample

_MAX_COLUMNS_AT_ONCE = 1000
_NUM_CONFIDENCE_STRATA = 5


def effective_size(weights: Array) -> float:
    """Computes Kish's effective number of rows, `sum(w) ** 2 / sum(w ** 2)`.

    Args:
      weights: `[N]` non-negative weights.

    Returns:
      The number of unweighted rows that would give a mean the same sampling noise.

    Example:
      >>> effective_size([1, 1, 2])
      2.6666666666666665
    """
    zeros = np.zeros(np.shape(weights)[:1])
    counts = counts_of(from_confidence(zeros, zeros, weights=weights))
    relative = counts / counts.max()
    return float(relative.sum() ** 2 / (relative @ relative))


def cluster_numbers(clusters: Any, mask: np.ndarray) -> np.ndarray | None:
    """Numbers the unmasked rows' clusters from 0."""
    if clusters is None:
        return None
    import pandas as pd

    if np.shape(clusters) != mask.shape:
        raise InputError(
            f"clusters must have shape {mask.shape}, one for each row, got {np.shape(clusters)}."
        )
    numbers, _ = pd.factorize(np.asarray(clusters)[mask])
    if numbers.min() < 0:
        raise InputError(f"Row {np.flatnonzero(mask)[numbers.argmin()]} has no cluster.")
    return numbers


def design_effect(outcomes: TopLabel, clusters: np.ndarray | None, num_bins: int) -> float:
    """Estimates the variance of the bins' gaps, relative to that of independent outcomes.

    It exceeds 1 if rows of a cluster err together, or if a row's weight depends on its outcome, as
    when a rare class is weighted up. Residuals are centred in each bin, so that real miscalibration
    doesn't count as noise.
    """
    if outcomes.weights is None and clusters is None:
        return 1.0
    counts, bins = widen(counts_of(outcomes)), bin_index(outcomes.confidence, num_bins)
    rate = ratio(np.bincount(bins, counts * outcomes.correct), np.bincount(bins, counts), 0)[bins]
    residuals = counts * (outcomes.correct - rate)
    variance = residuals @ residuals
    if clusters is not None:
        _, cells = np.unique(clusters * num_bins + bins, return_inverse=True)
        variance = max(np.sum(np.bincount(x, residuals) ** 2) for x in (cells, clusters))
    return max(1.0, float(ratio(variance, counts**2 @ (rate * (1 - rate)), empty=1)))


def independent_counts(sample: Sample) -> np.ndarray | None:
    """How many independent rows each row is worth, at least, to a test of any class's frequency.

    Returns None if the rows are unweighted and independent.
    """
    if sample.top.weights is None and sample.clusters is None:
        return None
    assert sample.labels is not None
    counts = widen(counts_of(sample.top))
    strata = sample.labels, bin_index(sample.top.confidence, _NUM_CONFIDENCE_STRATA)
    heaviest = max(
        ratio(np.bincount(x, counts**2), np.bincount(x, counts), 0).max() for x in strata
    )
    return counts / heaviest / _largest_cluster_effect(sample, counts)


def _largest_cluster_effect(sample: Sample, counts: np.ndarray) -> float:
    from scipy import sparse

    if sample.clusters is None or sample.probs is None or sample.labels is None:
        return 1.0
    membership = sparse.csr_array((counts, (sample.clusters, np.arange(len(counts)))))
    largest = 1.0
    for start, columns in sample.probs.column_blocks(_MAX_COLUMNS_AT_ONCE):
        residuals = (sample.labels[:, None] == start + np.arange(columns.shape[1])) - widen(columns)
        residuals -= counts @ residuals / counts.sum()
        effects = ratio(np.sum((membership @ residuals) ** 2, axis=0), counts**2 @ residuals**2, 1)
        largest = max(largest, float(effects.max()))
    return largest
