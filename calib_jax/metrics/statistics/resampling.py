"""One bootstrap for the calibration errors, whose cost is independent of the number of rows.

The rows are assigned at random to groups, and each metric is written as a function of sums over
rows. A cluster of rows stays in one group. The groups are then independent, so it is enough to
resample their sums.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from calib_jax.metrics import smoothing
from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.bins import Bins, bin_index, equal_count
from calib_jax.metrics.classwise import class_gaps_by_group
from calib_jax.metrics.outcomes import TopLabel, counts_of, reaches
from calib_jax.metrics.statistics.sample import Probabilities, Sample

_MAX_GROUPS = 500
_NUM_RESAMPLES = 1000
_SMOOTHING_GRID = 256  # fine enough for the sampling error; the estimate uses a finer grid
_MAX_CELLS = 4000
_MIN_ROWS_IN_BIN = 30
_SIGNIFICANT_GAP = 2.0  # in standard errors


class Resampled(NamedTuple):
    """A metric's estimate, and two simulations of its sampling error.

    Attributes:
      estimate: the metric's value on the original sample.
      errors: each bootstrap resample's value minus the value on the original sample.
      null_errors: the errors under the null hypothesis that every gap that could be noise is really
        0. Taking absolute values then turns noise into an upward bias, which the plain bootstrap
        mostly misses.
    """

    estimate: float
    errors: np.ndarray
    null_errors: np.ndarray


class Bootstrap:
    """A fixed set of resamples. The same size, clusters and seed give the same resamples."""

    def __init__(self, sample: Sample, seed: int):
        self._sample, self._counts = sample, widen(counts_of(sample.top))
        self._seed, rng = seed, np.random.default_rng(seed)
        clusters = np.arange(len(self._counts)) if sample.clusters is None else sample.clusters
        self._num_groups = min(clusters.max() + 1, _MAX_GROUPS)
        self._groups = rng.permutation(clusters.max() + 1)[clusters] % self._num_groups
        self._weights = _times_drawn(int(self._num_groups), seed)
        self._sizes = self._sums(np.ones(len(clusters)))[:, 0]

    def metrics(
        self, num_bins: int, threshold: float
    ) -> Iterator[tuple[str, Callable[[], Resampled]]]:
        """Yields each error that the sample supports: its name, and a function to resample it."""
        top, probs, labels = self._sample[:3]
        index = bin_index(top.confidence, num_bins)
        bins = functools.cache(lambda: self._bins(index, num_bins))
        yield "ece", lambda: _resample_binned(bins(), Bins.ece)
        yield "ace", lambda: self._resample_unweighted(bins(), Bins.ace)
        yield "adaptive_ece", lambda: self._adaptive_ece(top, num_bins)
        yield "thresholded_ece", lambda: self._thresholded_ece(top, num_bins, threshold)
        yield "maximum_calibration_error", lambda: self._resample_unweighted(bins(), Bins.maximum)
        yield "debiased_rms_calibration_error", lambda: _resample_binned(bins(), Bins.debiased_rms)
        yield "smooth_ece", lambda: self._smooth_ece(top)
        if probs is not None and labels is not None:
            yield "classwise_ece", lambda: self._classwise_ece(probs, labels, num_bins)
        if outcomes := self._sample.positive_class():
            column, is_first = Probabilities(outcomes.confidence[:, None]), outcomes.correct - 1
            yield "positive_class_ece", lambda: self._classwise_ece(column, is_first, num_bins)

    def _by_group(self, values: np.ndarray, cells: np.ndarray | int, size: int) -> np.ndarray:
        index = np.ravel(self._groups * size + cells)
        sums = np.bincount(index, np.ravel(values * self._counts), self._num_groups * size)
        return sums.reshape(-1, size)

    def _sums(self, values: np.ndarray, cells: np.ndarray | int = 0, size: int = 1) -> np.ndarray:
        """Sums the values by cell, for the sample and each resample: `[1 + resamples, size]`."""
        by_group, sums = self._by_group(values, cells, size), np.zeros((len(self._weights), size))
        is_used = by_group.any(axis=0)
        sums[:, is_used] = self._weights @ by_group[:, is_used]
        return sums

    def _bins(self, index: np.ndarray, num_bins: int, kept: np.ndarray | bool = True) -> Bins:
        confidence, correct = self._sample.top.confidence, self._sample.top.correct
        columns = (np.ones(len(correct)), correct, widen(confidence) - correct)
        return Bins(*(self._sums(column * kept, index, num_bins) for column in columns))

    def _thresholded_ece(self, top: TopLabel, num_bins: int, threshold: float) -> Resampled:
        index, kept = bin_index(top.confidence, num_bins), reaches(top.confidence, threshold)
        return _resample_binned(self._bins(index, num_bins, kept), Bins.ece)

    def _adaptive_ece(self, top: TopLabel, num_bins: int) -> Resampled:
        ranks, order = np.empty(len(top.correct)), np.argsort(widen(top.confidence))
        ranks[order] = np.cumsum(self._counts[order]) - self._counts[order]
        index = np.minimum(ranks * num_bins // self._counts.sum(), num_bins - 1).astype(int)
        bins = self._bins(index, num_bins)
        # The noise comes from each row's own outcome. It is centred on the metric's own gaps, in
        # which tied rows are averaged.
        tie_averaged_gap = equal_count(top.confidence, top.correct, counts_of(top), num_bins).gap
        gap = bins.gap - bins.gap[0] + tie_averaged_gap
        return _resample_binned(bins._replace(gap=gap), Bins.ece)

    def _smooth_ece(self, top: TopLabel) -> Resampled:
        residuals = widen(top.confidence) - top.correct
        nodes, masses = smoothing.spread_on_grid(top.confidence, residuals, _SMOOTHING_GRID)
        estimate = float(top.smooth_ece())
        # Smoothing is linear, so it can come before the resampling, where there is less to smooth.
        by_group = self._by_group(masses, nodes, _SMOOTHING_GRID + 1)
        gaps = self._weights @ smoothing.smoothed(by_group, estimate)
        return self._resample_gaps(gaps)._replace(estimate=estimate)

    def _classwise_ece(self, probs: Probabilities, labels: np.ndarray, num_bins: int) -> Resampled:
        """Resamples the mean ECE of the columns, a few columns at a time to bound the memory."""
        parts = []
        for start, columns in probs.column_blocks(_MAX_CELLS // num_bins):
            cells = class_gaps_by_group(
                columns, labels - start, self._groups, self._counts, num_bins
            )
            cells = cells.reshape(self._num_groups, -1) / probs.shape[1]
            parts.append(self._resample_gaps(self._weights @ cells[:, cells.any(axis=0)]))
        estimate, *errors = (np.sum(field, axis=0) for field in zip(*parts, strict=True))
        return Resampled(float(estimate), *errors)

    def _resample_unweighted(self, bins: Bins, metric: Callable[[Bins], np.ndarray]) -> Resampled:
        """Resamples a metric, such as ACE, in which a nearly empty bin has full weight.

        Resampling so few rows can't reveal their noise, so the null errors are simulated with
        binomial draws.
        """
        count, correct, gap = self._as_independent_rows(Bins(*(sums[0] for sums in bins)))
        confidence = np.clip(ratio(correct + gap, count, empty=0), 0, 1)
        error = np.sqrt(count * confidence * (1 - confidence))
        null_gap = gap * ((count >= _MIN_ROWS_IN_BIN) & (abs(gap) > _SIGNIFICANT_GAP * error))
        probability = np.clip(confidence - ratio(null_gap, count, empty=0), 0, 1)
        shape = (_NUM_RESAMPLES, len(count))
        num_correct = np.random.default_rng(self._seed).binomial(
            count.round().astype(int), probability, shape
        )
        simulated = metric(Bins(count[None], num_correct, correct + gap - num_correct))
        null_errors = simulated - metric(Bins(count, correct, null_gap))
        return _resample_binned(bins, metric)._replace(null_errors=null_errors)

    def _as_independent_rows(self, bins: Bins) -> Bins:
        """Scales each bin to the whole number of independent rows that would be as noisy."""
        top, num_bins = self._sample.top, len(bins.count)
        index = bin_index(top.confidence, num_bins)
        units = self._sample.design.units(top.correct, top.confidence, index, num_bins)
        scale = ratio(np.ceil(bins.count / units.likely - 1e-9), bins.count, empty=0)
        return Bins(*(sums * scale for sums in bins))

    def _resample_gaps(self, gaps: np.ndarray) -> Resampled:
        return _resample_binned(Bins(self._sizes[:, None], self._sizes[:, None], gaps), Bins.ece)


@functools.lru_cache(maxsize=2)  # every group and stage of an audit asks for the same
def _times_drawn(num_groups: int, seed: int) -> np.ndarray:
    """How often each resample holds each group. The first row is the original sample."""
    drawn = np.random.default_rng([seed, 1]).integers(num_groups, size=(_NUM_RESAMPLES, num_groups))
    return np.vstack([np.ones(num_groups), [np.bincount(x, minlength=num_groups) for x in drawn]])


def _resample_binned(bins: Bins, metric: Callable[[Bins], np.ndarray]) -> Resampled:
    """Evaluates a metric on `bins`, whose leading axis is the sample and then its resamples."""
    # The part of each gap's change that isn't due to the change in its bin's count.
    scale = ratio(bins.count, bins.count[:1], empty=0)
    noise = bins.gap - scale * bins.gap[:1]
    is_significant = abs(bins.gap[:1]) > _SIGNIFICANT_GAP * noise.std(axis=0, keepdims=True)
    null_gaps = noise + scale * bins.gap[:1] * is_significant
    values, null_values = metric(bins), metric(bins._replace(gap=null_gaps))
    return Resampled(float(values[0]), values[1:] - values[0], null_values[1:] - null_values[0])
