"""Tests whether each class occurs as often as its predicted probabilities say.

A model can be calibrated on its top label and still overstate a rare class many times over, because
that class is seldom the prediction. The p-values are computed analytically, since a thousand
classes would need too many simulations.
"""

from typing import NamedTuple

import numpy as np

from calib_jax.metrics.arrays import Array, ratio, widen
from calib_jax.metrics.sample import Probabilities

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
        rounding_step: float = 0.0,
        weights: np.ndarray | None = None,
    ):
        """`weights` says how many independent rows each row is worth."""
        weights = np.ones(len(labels)) if weights is None else weights
        blocks = probs.column_blocks(_MAX_COLUMNS_AT_ONCE)
        counts = [_count(columns, labels - start, weights) for start, columns in blocks]
        self.rows, self.expected, self.observed = np.concatenate(counts, axis=1)
        probability = np.clip(ratio(self.expected, self.rows, empty=0), 0, 1)
        # A probability that was rounded to 0 or to 1 was up to half a step away from it.
        self._highest, self._lowest = probability.copy(), probability.copy()
        self._highest[:, 0] += rounding_step / 2
        self._lowest[:, -1] = np.maximum(probability[:, -1] - rounding_step / 2, 0)

    def worst_overall(self, classes: np.ndarray) -> Mismatch:
        """Finds the class whose mean probability differs most significantly from its frequency."""
        p_values = self.overall_p_values()[classes]
        worst = classes[p_values.argmin()]
        return self._mismatch(worst, 0, _NUM_RANGES, p_values.min() * len(classes))

    def worst_range(self, classes: np.ndarray) -> Mismatch:
        """Finds the class and range of probability with the most significant mismatch.

        This detects errors in opposite directions, which cancel in `worst_overall`.
        """
        rows, observed = self.rows[classes], self.observed[classes]
        # This is conservative: a binomial has heavier tails than a sum of Bernoulli draws with
        # unequal probabilities and the same mean.
        too_few = binomial_cdf(observed, rows, self._lowest[classes])
        too_many = binomial_cdf(rows - observed, rows, 1 - self._highest[classes])
        p_values = np.where(rows > 0, 2 * np.minimum(too_few, too_many), np.inf)
        worst, index = np.unravel_index(p_values.argmin(), p_values.shape)
        corrected = p_values.min() * np.count_nonzero(rows)
        return self._mismatch(classes[worst], int(index), int(index) + 1, corrected)

    def overall_p_values(self) -> np.ndarray:
        """Tests each class for a bias on its log-odds, with a likelihood-ratio test.

        Returns:
          `[classes]` p-values, not corrected for multiple testing.
        """
        from scipy import special

        observed = self.observed.sum(axis=1)
        direction = np.sign(observed - self.expected.sum(axis=1))
        probability = np.where(direction[:, None] > 0, self._highest, self._lowest)
        probability = np.clip(probability, 1e-15, 1 - 1e-15)
        observed = observed - direction / 2  # the continuity correction
        log_odds = special.logit(probability)
        low, high = np.full((2, len(observed)), [[-_MAX_BIAS], [_MAX_BIAS]])
        for _ in range(_NUM_BISECTIONS):
            bias = (low + high) / 2
            is_too_low = (self.rows * special.expit(log_odds + bias[:, None])).sum(
                axis=1
            ) < observed
            low, high = np.where(is_too_low, bias, low), np.where(is_too_low, high, bias)
        normaliser = (self.rows * np.log1p(probability * np.expm1(bias[:, None]))).sum(axis=1)
        log_ratio = np.where(bias * direction > 0, bias * observed - normaliser, 0)
        return 2 * special.ndtr(-np.sqrt(2 * np.maximum(log_ratio, 0)))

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

    failures = trials - successes
    tail = special.betainc(
        np.maximum(failures, 1e-9), successes + 1, np.clip(1 - probability, 0, 1)
    )
    return np.where(failures > 1e-9, tail, 1.0)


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
