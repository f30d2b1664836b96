"""One bootstrap for all the metrics, whose resampling cost is independent of the number of rows.

The rows are assigned at random to groups, and each metric is written as a function of sums over
rows. A cluster of rows stays in one group. The groups are then independent, so it is enough to
resample their sums.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from calib_jax.metrics import influences, ranking, smoothing
from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.binary import logistic_fit
from calib_jax.metrics.bins import Bins, bin_index, equal_count
from calib_jax.metrics.classwise import class_gaps_by_group
from calib_jax.metrics.dependence import design_effect
from calib_jax.metrics.outcomes import TopLabel, counts_of, reaches
from calib_jax.metrics.sample import Probabilities, Sample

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
        mostly misses. It is None for a metric with no such bias.
    """

    estimate: float
    errors: np.ndarray
    null_errors: np.ndarray | None = None


class Bootstrap:
    """A fixed set of resamples. The same size, clusters and seed give the same resamples."""

    def __init__(self, sample: Sample, seed: int):
        self._sample, self._counts = sample, widen(counts_of(sample.top))
        self._seed, rng = seed, np.random.default_rng(seed)
        clusters = np.arange(len(self._counts)) if sample.clusters is None else sample.clusters
        self._num_groups = min(clusters.max() + 1, _MAX_GROUPS)
        self._groups = rng.permutation(clusters.max() + 1)[clusters] % self._num_groups
        drawn = rng.integers(self._num_groups, size=(_NUM_RESAMPLES, self._num_groups))
        times_drawn = [np.bincount(groups, minlength=self._num_groups) for groups in drawn]
        self._weights = np.vstack([np.ones(self._num_groups), times_drawn])  # row 0 is the original
        self._sizes = self._sums(np.ones(len(clusters)))[:, 0]

    def metrics(
        self, num_bins: int, threshold: float
    ) -> Iterator[tuple[str, Callable[[], Resampled]]]:
        """Yields each metric that the sample supports: its name, and a function to resample it."""
        top, probs, labels = self._sample[:3]
        confidence, correct = top.confidence, top.correct
        bins = self._bins(confidence, correct, bin_index(confidence, num_bins), num_bins)
        yield "accuracy", lambda: self._mean(correct)
        yield "mean_confidence", lambda: self._mean(confidence)
        if probs is not None and labels is not None:
            yield "negative_log_likelihood", lambda: self._mean(probs.nll(labels))
            yield "brier", lambda: self._mean(probs.brier(labels))
        yield "ece", lambda: _resample_binned(bins, Bins.ece)
        yield "ace", lambda: self._resample_unweighted(bins, Bins.ace)
        yield "adaptive_ece", lambda: self._adaptive_ece(top, num_bins)
        yield "thresholded_ece", lambda: self._thresholded_ece(top, num_bins, threshold)
        yield "maximum_calibration_error", lambda: self._resample_unweighted(bins, Bins.maximum)
        yield "debiased_rms_calibration_error", lambda: _resample_binned(bins, Bins.debiased_rms)
        yield "smooth_ece", lambda: self._smooth_ece(top)
        if probs is not None and labels is not None:
            yield "classwise_ece", lambda: self._classwise_ece(probs, labels, num_bins)
        if outcomes := self._sample.positive_class():
            yield from self._binary_metrics(outcomes, num_bins)
        yield "auroc", lambda: self._linear(top.auroc(), influences.on_auroc(top))
        yield "aurc", lambda: self._linear(top.aurc(), influences.on_aurc(top))
        yield "augrc", lambda: self._linear(top.augrc(), influences.on_augrc(top))

    def _binary_metrics(
        self, outcomes: TopLabel, num_bins: int
    ) -> Iterator[tuple[str, Callable[[], Resampled]]]:
        arrays = outcomes.confidence, outcomes.correct, self._counts
        column, labels = Probabilities(outcomes.confidence[:, None]), outcomes.correct - 1
        yield "positive_class_ece", lambda: self._classwise_ece(column, labels, num_bins)
        yield "calibration_slope", lambda: self._linear(*logistic_fit(*arrays, with_slope=True))
        yield (
            "calibration_intercept",
            lambda: self._linear(*logistic_fit(*arrays, with_slope=False)),
        )
        yield "roc_auc", lambda: self._linear(outcomes.auroc(), influences.on_auroc(outcomes))
        yield (
            "average_precision",
            lambda: self._linear(
                ranking.average_precision(*arrays), influences.on_average_precision(outcomes)
            ),
        )

    def _sums(self, values: np.ndarray, cells: np.ndarray | int = 0, size: int = 1) -> np.ndarray:
        """Sums the values by cell, for the sample and each resample: `[1 + resamples, size]`."""
        index = np.ravel(self._groups * size + cells)
        by_group = np.bincount(index, np.ravel(values * self._counts), self._num_groups * size)
        return self._weights @ by_group.reshape(-1, size)

    def _mean(self, values: np.ndarray) -> Resampled:
        return self._linear(np.average(widen(values), weights=self._counts), widen(values))

    def _linear(self, estimate: float, influence: np.ndarray) -> Resampled:
        """Approximates a metric's error by the error of the mean of its influence function."""
        with np.errstate(invalid="ignore"):
            means = self._sums(influence)[:, 0] / self._sizes
            return Resampled(float(estimate), means[1:] - means[0])

    def _bins(
        self,
        confidence: np.ndarray,
        correct: np.ndarray,
        index: np.ndarray,
        num_bins: int,
        kept: np.ndarray | bool = True,
    ) -> Bins:
        columns = (np.ones(len(correct)), correct, widen(confidence) - correct)
        return Bins(*(self._sums(column * kept, index, num_bins) for column in columns))

    def _thresholded_ece(self, top: TopLabel, num_bins: int, threshold: float) -> Resampled:
        index, kept = bin_index(top.confidence, num_bins), reaches(top.confidence, threshold)
        return _resample_binned(
            self._bins(top.confidence, top.correct, index, num_bins, kept), Bins.ece
        )

    def _adaptive_ece(self, top: TopLabel, num_bins: int) -> Resampled:
        ranks, order = np.empty(len(top.correct)), np.argsort(widen(top.confidence))
        ranks[order] = np.cumsum(self._counts[order]) - self._counts[order]
        index = np.minimum(ranks * num_bins // self._counts.sum(), num_bins - 1).astype(int)
        bins = self._bins(top.confidence, top.correct, index, num_bins)
        # The noise comes from each row's own outcome. It is centred on the metric's own gaps, in
        # which tied rows are averaged.
        tie_averaged_gap = equal_count(top.confidence, top.correct, counts_of(top), num_bins).gap
        return _resample_binned(
            bins._replace(gap=bins.gap - bins.gap[0] + tie_averaged_gap), Bins.ece
        )

    def _smooth_ece(self, top: TopLabel) -> Resampled:
        residuals = widen(top.confidence) - top.correct
        nodes, masses = smoothing.spread_on_grid(top.confidence, residuals, _SMOOTHING_GRID)
        estimate = float(top.smooth_ece())
        gaps = smoothing.smoothed(self._sums(masses, nodes, _SMOOTHING_GRID + 1), estimate)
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
        estimate, errors, null_errors = (
            np.sum(field, axis=0) for field in zip(*parts, strict=True)
        )
        return Resampled(float(estimate), errors, null_errors)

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
        effect = design_effect(top, self._sample.clusters, num_bins)
        squares = effect * np.bincount(
            bin_index(top.confidence, num_bins), self._counts**2, num_bins
        )
        scale = ratio(np.ceil(ratio(bins.count**2, squares, 0) - 1e-9), bins.count, empty=0)
        return Bins(*(sums * scale for sums in bins))

    def _resample_gaps(self, gaps: np.ndarray) -> Resampled:
        return _resample_binned(Bins(self._sizes[:, None], self._sizes[:, None], gaps), Bins.ece)


def _resample_binned(bins: Bins, metric: Callable[[Bins], np.ndarray]) -> Resampled:
    """Evaluates a metric on `bins`, whose leading axis is the sample and then its resamples."""
    # The part of each gap's change that isn't due to the change in its bin's count.
    scale = ratio(bins.count, bins.count[:1], empty=0)
    noise = bins.gap - scale * bins.gap[:1]
    is_significant = abs(bins.gap[:1]) > _SIGNIFICANT_GAP * noise.std(axis=0, keepdims=True)
    null_gaps = noise + scale * bins.gap[:1] * is_significant
    values, null_values = metric(bins), metric(bins._replace(gap=null_gaps))
    return Resampled(float(values[0]), values[1:] - values[0], null_values[1:] - null_values[0])
