"""How much weights, and rows that depend on each other, increase the sampling noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, ratio, widen
from calib_jax.metrics.outcomes import counts_of, from_confidence


class Units(NamedTuple):
    """The weight that one independent observation stands for, in each cell of rows.

    A cell's total weight, divided by its unit, is its effective number of rows.

    Attributes:
      likely: `[cells]` estimates.
      largest: `[cells]` units if the rows of a cluster always had the same outcome.
      freedom: the degrees of freedom of the estimates.
    """

    likely: np.ndarray
    largest: np.ndarray
    freedom: Array = np.inf

    def at(self, level: float) -> np.ndarray:
        """The units for an interval at this level, which allow for the error in the estimates."""
        return np.minimum(self.largest, self.likely * widening(self.freedom, level) ** 2)

    def p_values(self, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Runs a two-sided test that takes its units as known, and allows for their error."""
        from scipy import special

        p_values = np.minimum(test(self.likely), 1)
        if np.all(self.likely == self.largest):
            return p_values
        z = special.ndtri(np.maximum(p_values / 2, 1e-300))
        return np.minimum(2 * special.stdtr(self.freedom, z), test(self.largest))


class Design(NamedTuple):
    """How the rows were sampled.

    Attributes:
      weights: `[N]` non-negative weights.
      clusters: `[N]` numbers from 0. Rows with the same number may depend on each other.
      class_weight: the mean weight of the class whose rows weigh most. Such a class was sampled
        thinly, so any subset of the rows may lack it by chance.
    """

    weights: np.ndarray
    clusters: np.ndarray | None = None
    class_weight: float = 0.0

    @property
    def is_plain(self) -> bool:
        """Whether the rows are independent and equally weighted."""
        heaviest = max(self.weights.max(), self.class_weight)
        return self.clusters is None and bool(self.weights.min() == heaviest)

    @property
    def freedom(self) -> float:
        """One less than the effective number of clusters. It is 0 only if there is just one."""
        mass = self.by_cluster(1.0)
        return max(kish(mass) - 1, 1) if np.count_nonzero(mass) > 1 else 0

    def by_cluster(self, values: np.ndarray | float) -> np.ndarray:
        """The weighted sum over each cluster. Without clusters, each row is its own."""
        weighted = self.weights * values
        return weighted if self.clusters is None else np.bincount(self.clusters, weighted)

    def num_rarer(self, outcomes: np.ndarray) -> float:
        """The effective number of clusters that have the rarer of two outcomes."""
        return min(kish(self.by_cluster(x)) for x in (outcomes, ~outcomes))

    def units(
        self,
        outcomes: np.ndarray,
        probability: np.ndarray | float,
        cells: np.ndarray | int = 0,
        num_cells: int = 1,
    ) -> Units:
        """The units for comparing `[N]` boolean outcomes with their probability, in each cell."""
        if self.is_plain:
            return Units(*np.full((2, num_cells), self.weights[0]))
        probability = np.broadcast_to(np.minimum(widen(np.asarray(probability)), 1), outcomes.shape)
        cells = np.broadcast_to(cells, outcomes.shape)
        of_a_row = self._row_units(outcomes, probability, cells, num_cells)
        if self.clusters is None:
            return Units(of_a_row, of_a_row)
        # A part is the rows of one cluster in one cell.
        keys, parts = np.unique(self.clusters * num_cells + cells, return_inverse=True)
        squares = np.bincount(keys % num_cells, np.bincount(parts, self.weights) ** 2, num_cells)
        size = ratio(squares, np.bincount(cells, self.weights**2, num_cells), empty=1)
        effect = 1 + self._correlation(outcomes - probability, parts) * (size - 1)
        # Only clusters with the rarer outcome show whether it comes in bunches. The worst case
        # counts as one more of them, so it prevails where there are none.
        evidence = self.num_rarer(outcomes)
        effect *= (size / effect) ** (1 / (1 + evidence))
        freedom = max(min(evidence, self.freedom), 1)
        return Units(of_a_row * effect, of_a_row * size, freedom)

    def share(self, outcomes: np.ndarray, probability: np.ndarray) -> float:
        """One independent observation's share of all the weight."""
        return float(self.units(outcomes, probability).likely[0] / self.weights.sum())

    def _row_units(
        self, outcomes: np.ndarray, probability: np.ndarray, cells: np.ndarray, num_cells: int
    ) -> np.ndarray:
        """The larger of the units if weights are independent of the outcome, and if they aren't."""

        def sums(values: np.ndarray | float) -> np.ndarray:
            return np.bincount(cells, self.weights * values, num_cells)

        def typical_weight(among: np.ndarray) -> np.ndarray:
            # A cell may lack the heavy rows by chance, so it is given one more of them.
            totals, squares = sums(among), sums(among * self.weights)
            extra = max(ratio(squares.sum(), totals.sum(), empty=0), self.class_weight)
            return ratio(squares + extra**2, totals + extra, empty=0)

        variance = probability * (1 - probability) + 1e-12
        independent = ratio(sums(variance * self.weights), sums(variance), empty=1)
        rate = ratio(sums(variance * probability), sums(variance), empty=0)
        dependent = (1 - rate) * typical_weight(outcomes) + rate * typical_weight(~outcomes)
        return np.maximum(independent, dependent)

    def _correlation(self, residuals: np.ndarray, parts: np.ndarray) -> float:
        """Estimates the correlation of two residuals in the same part, from 0 to 1."""
        # Centring keeps real miscalibration from counting as correlation.
        residuals = residuals - np.average(residuals, weights=self.weights)
        mass, total, square = (
            np.bincount(parts, self.weights * x) for x in (1, residuals, residuals**2)
        )
        observed = ratio(total**2, 1 - mass / mass.sum(), empty=np.inf).sum()
        if_independent, if_identical = self.weights**2 @ residuals**2, mass @ square
        estimate = ratio(observed - if_independent, if_identical - if_independent, empty=1)
        return float(np.clip(estimate, 0, 1))


def heaviest_class(labels: np.ndarray, weights: np.ndarray) -> float:
    """The largest mean weight of any class's rows."""
    return float(ratio(np.bincount(labels, weights), np.bincount(labels), empty=0).max())


def kish(values: np.ndarray) -> float:
    """The effective number of non-negative values, which is 0 if they all are."""
    relative = ratio(values, values.max(), empty=0)
    return float(ratio(relative.sum() ** 2, relative @ relative, empty=0))


def widening(freedom: float, level: float) -> float:
    """How much wider Student's interval is than the normal one."""
    from scipy import special

    tail = (1 - max(level, 0.5)) / 2
    return float(special.stdtrit(freedom, tail) / special.ndtri(tail)) if freedom < 1e7 else 1.0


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
    return kish(counts_of(from_confidence(zeros, zeros, weights=weights)))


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
