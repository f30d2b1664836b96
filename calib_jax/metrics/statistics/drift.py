"""Tests whether two samples of predictions come from one distribution.

Each test compares the rate of an event, such as "the confidence is above 0.9" or "the predicted
class is 3". Over a probability's thresholds, the largest difference is the Kolmogorov-Smirnov
distance. The p-values are Chernoff bounds, so they hold for tiny samples and for rare events, and
they need no permutations where there are clusters.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from calib_jax.metrics import ties
from calib_jax.metrics.arrays import ratio
from calib_jax.metrics.statistics.dependence import Design

MAX_CLASSES_WITH_OWN_TESTS = 20
_QUANTILES = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99)
# Text with six digits can't tell apart the probabilities that are closer than this to 0 or 1.
_MARGIN = 1e-4


class Outputs(NamedTuple):
    """What a model gave N rows.

    Attributes:
      scores: `[N]` numbers in [0, 1], by a description such as "the confidence".
      predicted: `[N]` class indices.
    """

    scores: dict[str, np.ndarray]
    predicted: np.ndarray

    @classmethod
    def of(
        cls,
        confidence: np.ndarray,
        predicted: np.ndarray,
        probs: np.ndarray | None,
        class_names: Sequence[str],
    ) -> Self:
        scores = {"the confidence": confidence}
        if probs is not None and len(class_names) <= MAX_CLASSES_WITH_OWN_TESTS:
            first = 1 if len(class_names) == 2 else 0  # the other probability says the same
            for k in range(first, len(class_names)):
                scores[f"the probability of {class_names[k]!r}"] = probs[:, k]
        return cls(scores, predicted)


class Events(NamedTuple):
    """That a score is above one of its thresholds, or that a class is predicted."""

    thresholds: dict[str, np.ndarray]
    class_names: Sequence[str]

    @classmethod
    def of_reference(cls, reference: Outputs, class_names: Sequence[str]) -> Self:
        thresholds = {}
        for name, values in reference.scores.items():
            ascending = np.sort(values).astype(float)
            quantiles = np.quantile(ascending, _QUANTILES, method="lower")
            above = [ties.just_above(ascending, x) + ties.TOLERANCE for x in quantiles]
            # One just below the lowest shows a fall from a value that many rows share.
            below = ties.just_below(ascending, ascending[0]) - ties.TOLERANCE
            thresholds[name] = np.unique(np.clip([below, *above], _MARGIN, 1 - _MARGIN))
        return cls(thresholds, class_names)

    def subjects(self) -> list[str]:
        """What each event is about."""
        scores = [name for name, edges in self.thresholds.items() for _ in edges]
        return [*scores, *(f"how often {name!r} is predicted" for name in self.class_names)]

    def totals(
        self, outputs: Outputs, weights: np.ndarray | None, parts: np.ndarray, num_parts: int
    ) -> np.ndarray:
        """`[parts, events]`: the weight of each part's rows in which each event occurs."""

        def table(columns: np.ndarray, width: int) -> np.ndarray:
            return np.bincount(parts * width + columns, weights, num_parts * width).reshape(
                -1, width
            )

        def blocks() -> Iterator[np.ndarray]:
            for name, edges in self.thresholds.items():
                bins = table(np.searchsorted(edges, outputs.scores[name]), len(edges) + 1)
                yield np.cumsum(bins[:, :0:-1], axis=1)[:, ::-1]
            if self.class_names:
                yield table(outputs.predicted, len(self.class_names))

        return np.hstack([*blocks()]).astype(float)


class Rates(NamedTuple):
    """How often each event occurs in each of some samples.

    Attributes:
      rates: `[samples, events]`.
      sizes: `[samples]` effective numbers of rows, in which a cluster counts as one row.
    """

    rates: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of_sample(cls, events: Events, outputs: Outputs, design: Design) -> Self:
        totals = events.totals(outputs, design.weights, np.zeros(len(design.weights), int), 1)
        masses = design.by_cluster(1.0)
        return cls(totals / masses.sum(), np.array([masses.sum() ** 2 / (masses @ masses)]))


class Comparison(NamedTuple):
    """For each sample.

    Attributes:
      distance: the largest difference of a rate from the reference's.
      event: the event with the strongest evidence of a difference.
      p_value: for any difference beyond the tolerance, corrected for the number of events.
    """

    distance: np.ndarray
    event: np.ndarray
    p_value: np.ndarray


def compare(reference: Rates, samples: Rates, tolerance: float = 0.0) -> Comparison:
    """`reference` is one sample. Differences of up to `tolerance` count as none."""
    difference = samples.rates - reference.rates
    beyond = samples.rates - np.clip(difference, -tolerance, tolerance)
    strength = evidence(reference.rates, reference.sizes[:, None], beyond, samples.sizes[:, None])
    p_value = np.minimum(2 * strength.shape[1] * np.exp(-strength.max(axis=1)), 1)
    return Comparison(abs(difference).max(axis=1), strength.argmax(axis=1), p_value)


def evidence(
    first: np.ndarray, first_size: np.ndarray, second: np.ndarray, second_size: np.ndarray
) -> np.ndarray:
    """The log-likelihood ratio of two rates against one. A one-sided p-value is `exp(-it)`."""
    from scipy import special

    first, second = np.clip(first, 0, 1), np.clip(second, 0, 1)
    pooled = ratio(first * first_size + second * second_size, first_size + second_size, empty=0)
    pooled = np.clip(pooled, 1e-12, 1 - 1e-12)

    def divergence(rate: np.ndarray) -> np.ndarray:
        return special.rel_entr(rate, pooled) + special.rel_entr(1 - rate, 1 - pooled)

    return first_size * divergence(first) + second_size * divergence(second)
