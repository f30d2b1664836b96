"""Intervals for rates, and for any metric whose error is that of a mean over rows."""

import statistics
from typing import NamedTuple

import numpy as np

from calib_jax.metrics.arrays import Array, ratio
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.outcomes import TopLabel, bins_of
from calib_jax.metrics.statistics.dependence import Design, kish, widening

_MIN_OUTCOMES_FOR_WILSON = 30


class Interval(NamedTuple):
    """A metric's estimate and its confidence interval.

    Attributes:
      estimate: the metric's value on the given rows.
      low, high: the ends of the interval.
    """

    estimate: float
    low: float
    high: float


class Linearised(NamedTuple):
    """A metric's estimate, and what each cluster adds to its sampling error.

    Attributes:
      estimate: the metric's value on the given rows.
      deviations: `[clusters]` changes in the estimate, each from leaving one cluster out.
      freedom: the degrees of freedom, at most, of the variance that these give.
      fall, rise: how far one more observation of a rare kind could move the estimate.
      least_variance: what the design implies, even if its heavy rows happen to deviate little.
    """

    estimate: float
    deviations: np.ndarray
    freedom: float
    fall: float = 0.0
    rise: float = 0.0
    least_variance: float = 0.0

    def spread(self) -> tuple[float, float]:
        """The standard error, and its degrees of freedom, which are few if a few rows dominate."""
        squares = self.deviations**2
        freedom = min(self.freedom, 2 * kish(squares)) if squares.any() else self.freedom
        return float(np.sqrt(squares.sum())), freedom

    def interval(self, level: float, lowest: float, highest: float) -> Interval:
        """Each end allows for one more rare observation, as Clopper and Pearson's do."""
        if not np.isfinite(self.estimate):
            return Interval(self.estimate, np.nan, np.nan)
        error, freedom = self.spread()
        if not freedom:
            return Interval(self.estimate, lowest, max(highest, self.estimate))
        variance = max(error**2, self.least_variance) * widening(freedom, level) ** 2
        low, high = (
            _quantile(self.estimate + step, variance + step**2, tail, lowest, highest)
            for step, tail in ((-self.fall, (1 - level) / 2), (self.rise, (1 + level) / 2))
        )
        return Interval(self.estimate, min(low, self.estimate), max(high, self.estimate))


def linearise(estimate: float, influence: np.ndarray, design: Design) -> Linearised:
    """Approximates a metric's error by that of the mean of `[N]` influences."""
    mass = design.by_cluster(1.0)
    with np.errstate(invalid="ignore"):
        totals = design.by_cluster(influence - np.average(influence, weights=design.weights))
    return Linearised(float(estimate), ratio(totals, mass.sum() - mass, empty=0), design.freedom)


def proportion(outcomes: np.ndarray, design: Design, level: float) -> Interval:
    """The mean of booleans, with an interval on the effective number of rows.

    It is Wilson's interval, unless one outcome is so rare that only Clopper and Pearson's holds.
    """
    if not design.weights.any():
        return Interval(np.nan, np.nan, np.nan)
    estimate = float(np.average(outcomes, weights=design.weights))
    size = design.weights.sum() / design.units(outcomes, estimate).at(level)[0]
    hits, misses = size * estimate, size * (1 - estimate)
    if min(hits, misses) >= _MIN_OUTCOMES_FOR_WILSON:
        z = statistics.NormalDist().inv_cdf((1 + level) / 2)
        reach = z * np.sqrt(hits * misses / size + z**2 / 4)
        low, high = ((hits + z**2 / 2 + x) / (size + z**2) for x in (-reach, reach))
    else:
        low, high = _clopper_pearson(hits, misses, level)
    return Interval(estimate, float(low), float(high))


def largest_gap(top: TopLabel, design: Design, num_bins: int, level: float) -> tuple[float, float]:
    """Bounds the maximum calibration error by bounding every bin's accuracy at once."""
    bins, index = bins_of(top, num_bins), bin_index(top.confidence, num_bins)
    is_used = bins.count > 0
    level = 1 - (1 - level) / is_used.sum()
    units = design.units(top.correct, top.confidence, index, num_bins).at(level)
    count, correct, gap = ((x / units)[is_used] for x in bins)
    low, high = _clopper_pearson(correct, count - correct, level)
    confidence = (correct + gap) / count
    nearest = np.maximum(low - confidence, confidence - high).max(initial=0)
    return float(nearest), float(np.maximum(high - confidence, confidence - low).max())


def _clopper_pearson(hits: Array, misses: Array, level: float) -> tuple[Array, Array]:
    from scipy import special

    return (
        np.where(hits > 1e-9, special.betaincinv(hits, misses + 1, (1 - level) / 2), 0),
        np.where(misses > 1e-9, special.betaincinv(hits + 1, misses, (1 + level) / 2), 1),
    )


def _quantile(mean: float, variance: float, tail: float, lowest: float, highest: float) -> float:
    """Of the normal, gamma or beta distribution with these moments, whichever has this range."""
    from scipy import special

    if not (lowest < mean < highest and variance > 1e-14):
        return float(np.clip(mean, lowest, highest))
    if lowest == -np.inf:
        return float(mean + np.sqrt(variance) * special.ndtri(tail))
    if highest == np.inf:
        return float(special.gammaincinv(mean**2 / variance, tail) * variance / mean)
    size = mean * (highest - mean) / variance
    shapes = size * mean / highest, size * (1 - mean / highest)
    return float(highest * special.betaincinv(*shapes, tail))
