"""Tests whether each class occurs as often as its predicted probabilities say.

A model can be calibrated on its top label and still overstate a rare class many times over, because
that class is seldom the prediction. The p-values are computed analytically, since a thousand
classes would need too many simulations.
"""

from typing import NamedTuple

import numpy as np

from calib_jax.metrics import rounding
from calib_jax.metrics.arrays import Array, ratio, widen
from calib_jax.metrics.statistics.dependence import Design, Units
from calib_jax.metrics.statistics.sample import Probabilities

# The ranges are about equally wide in log-odds. With equal-width bins, all of a rare class's
# probabilities could fall in the first.
EDGES = np.array([0, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 1])
_NUM_RANGES = len(EDGES) - 1
_MAX_COLUMNS_AT_ONCE = 1000
_MAX_BIAS, _NUM_BISECTIONS = 60.0, 40


class Mismatch(NamedTuple):
    """How often a class occurs in the rows that give it a probability in (low, high].

    Attributes:
      p_value: the p-value, corrected for the number of classes and ranges that were tested.
    """

    class_index: int
    low: float
    high: float
    num_rows: int
    mean_probability: float
    frequency: float
    p_value: float


class ClassCounts:
    """Counts of rows, expected occurrences and observed occurrences, each `[classes, ranges]`."""

    def __init__(
        self,
        probs: Probabilities,
        labels: np.ndarray,
        design: Design | None = None,
        step: float = 0.0,
    ):
        """`step` is what the probabilities were rounded to, or 0."""
        design = design or Design(np.ones(len(labels)))
        blocks = probs.column_blocks(_MAX_COLUMNS_AT_ONCE)
        counts = [_count(columns, labels - start, design.weights) for start, columns in blocks]
        self.rows, self.expected, self.observed = np.concatenate(counts, axis=1)
        slack = np.zeros((2, *self.rows.shape))
        by_range = [Units(*np.full((2, _NUM_RANGES), design.weights[0]))] * probs.shape[1]
        overall = [Units(*np.full((2, 1), design.weights[0]))] * probs.shape[1]
        if step or not design.is_plain:
            for index in range(probs.shape[1]):
                column, occurs = widen(probs.column(index)), labels == index
                ranges = np.digitize(column, EDGES[1:-1], right=True)
                slack[:, index] = [
                    np.bincount(ranges, design.weights * x, _NUM_RANGES)
                    for x in rounding.slack(column, step)
                ]
                by_range[index] = design.units(occurs, column, ranges, _NUM_RANGES)
                overall[index] = design.units(occurs, column)
        self._range_units, self._overall_units = _stacked(by_range), _stacked(overall)
        # The range of mean probabilities that the rows could have had before they were rounded.
        self._lowest, self._highest = (
            np.clip(ratio(x, self.rows, empty=0), 0, 1)
            for x in (self.expected - slack[0], self.expected + slack[1])
        )

    def worst_overall(self, classes: np.ndarray) -> Mismatch:
        """Finds the class whose mean probability differs most significantly from its frequency."""
        p_values = self._overall_units.p_values(self._overall_p_values)[classes, 0]
        worst = classes[p_values.argmin()]
        return self._mismatch(worst, 0, _NUM_RANGES, p_values.min() * len(classes))

    def worst_range(self, classes: np.ndarray) -> Mismatch:
        """Finds the class and range of probability with the most significant mismatch.

        This detects errors in opposite directions, which cancel in `worst_overall`.
        """
        p_values = self._range_units.p_values(self._range_p_values)
        p_values = np.where(self.rows > 0, p_values, np.inf)[classes]
        worst, index = np.unravel_index(p_values.argmin(), p_values.shape)
        corrected = p_values.min() * np.count_nonzero(self.rows[classes])
        return self._mismatch(classes[worst], int(index), int(index) + 1, corrected)

    def _range_p_values(self, units: np.ndarray) -> np.ndarray:
        rows, observed = self.rows / units, self.observed / units
        # This is conservative: a binomial has heavier tails than a sum of Bernoulli draws with
        # unequal probabilities and the same mean.
        too_few = binomial_cdf(observed, rows, self._lowest)
        too_many = binomial_cdf(rows - observed, rows, 1 - self._highest)
        return 2 * np.minimum(too_few, too_many)

    def _overall_p_values(self, units: np.ndarray) -> np.ndarray:
        """Tests each class for a bias on its log-odds, with a likelihood-ratio test."""
        from scipy import special

        rows, observed = self.rows / units, self.observed.sum(axis=1) / units[:, 0]
        direction = np.sign((self.observed - self.expected).sum(axis=1))
        probability = np.where(direction[:, None] > 0, self._highest, self._lowest)
        probability = np.clip(probability, 1e-15, 1 - 1e-15)
        observed = observed - direction / 2  # the continuity correction
        log_odds = special.logit(probability)
        low, high = np.full((2, len(observed)), [[-_MAX_BIAS], [_MAX_BIAS]])
        for _ in range(_NUM_BISECTIONS):
            bias = (low + high) / 2
            is_too_low = (rows * special.expit(log_odds + bias[:, None])).sum(axis=1) < observed
            low, high = np.where(is_too_low, bias, low), np.where(is_too_low, high, bias)
        normaliser = (rows * np.log1p(probability * np.expm1(bias[:, None]))).sum(axis=1)
        log_ratio = np.where(bias * direction > 0, bias * observed - normaliser, 0)
        return 2 * special.ndtr(-np.sqrt(2 * np.maximum(log_ratio, 0)))[:, None]

    def _mismatch(self, index: int, first: int, stop: int, p_value: float) -> Mismatch:
        rows, expected, observed = (
            float(sums[index, first:stop].sum())
            for sums in (self.rows, self.expected, self.observed)
        )
        return Mismatch(
            class_index=int(index),
            low=float(EDGES[first]),
            high=float(EDGES[stop]),
            num_rows=round(rows),
            mean_probability=expected / rows,
            frequency=observed / rows,
            p_value=min(float(p_value), 1.0),
        )


def binomial_cdf(successes: Array, trials: Array, probability: Array) -> Array:
    """The chance of at most this many successes, extended to counts that aren't whole."""
    from scipy import special

    failures, failure_rate = trials - successes, np.clip(1 - probability, 0, 1)
    tail = special.betainc(np.maximum(failures, 1e-9), successes + 1, failure_rate)
    return np.where(failures > 1e-9, tail, 1.0)


def _stacked(units: list[Units]) -> Units:
    """Joins the classes' units, with a row for each class."""
    return Units(*map(np.vstack, zip(*units, strict=True)))


def _count(columns: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Computes the three counts of `ClassCounts` for some columns, as `[3, columns, ranges]`.

    Most probabilities fall in the first range. For speed, only the others are binned, and the first
    range gets the remainder.
    """
    columns = widen(columns)
    width = columns.shape[1]

    def by_range(rows: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = columns[rows, classes]
        cells = classes * _NUM_RANGES + np.searchsorted(EDGES[1:-1], values)
        count, total = (
            np.bincount(cells, x * weights[rows], width * _NUM_RANGES) for x in (1, values)
        )
        return count.reshape(width, -1).astype(float), total.reshape(width, -1).astype(float)

    count, expected = by_range(*np.nonzero(columns > EDGES[1]))
    count[:, 0] = np.maximum(weights.sum() - count.sum(axis=1), 0).round(6)
    expected[:, 0] = np.maximum(weights @ columns - expected.sum(axis=1), 0)
    labelled = np.flatnonzero((labels >= 0) & (labels < width))
    observed, _ = by_range(labelled, labels[labelled])
    return np.stack([count, expected, observed])
