"""Decides a claim from the paired differences of several seeds on one test set.

The mean difference has two kinds of noise. That of the seeds shrinks as seeds are added. That of
the held-out data is shared by all seeds, so it doesn't. This is Obuchowski and Rockette's model of
several readers who rate the same cases. The data's noise is measured on random halves of it, which
vary around the whole as much as the whole varies around unlimited data. Unlike a jackknife, that
also holds for a temperature that is chosen from a grid.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

LEVEL = 0.95
NUM_HALVES = 20
HOLDS, FAILS, NO_DIFFERENCE, UNDECIDED = "holds", "fails", "no difference", "undecided"
MAX_SEEDS = 1000


def halves(units: np.ndarray) -> np.ndarray:
    """`[NUM_HALVES, N]` masks, each of half of the units. `units` numbers each row's from 0.

    Saved results are paired through these, so they must never change. NumPy promises that for
    `RandomState`.
    """
    rng, count = np.random.RandomState(0), units.max() + 1
    return np.array([rng.permutation(count)[units] < max(1, count // 2) for _ in range(NUM_HALVES)])


class Difference(NamedTuple):
    """A mean difference over seeds, with the parts of its variance.

    Attributes:
      between_seeds: the sample variance of the seeds' differences.
      shared: the variance that the held-out data gives to all seeds alike.
      own: the variance that it gives to each seed separately, which `between_seeds` includes.
      num_units: how many independent examples, or groups of them, the data has.
    """

    mean: float
    num_seeds: int
    between_seeds: float
    shared: float
    own: float
    num_units: int

    @classmethod
    def of(cls, whole: np.ndarray, on_halves: np.ndarray, num_units: int) -> "Difference":
        """`whole` is `[S]`, for at least 2 seeds, and `on_halves` is `[S, NUM_HALVES]`."""
        covariance, count = np.cov(on_halves), len(whole)
        total = np.trace(covariance) / count
        shared = max((covariance.sum() / count - total) / (count - 1), 0)
        return cls(whole.mean(), count, whole.var(ddof=1), shared, total - shared, num_units)

    def interval(self) -> tuple[float, float]:
        """Each variance gets the t quantile of its own degrees of freedom (Banerjee, 1961)."""
        for_seeds, for_data = special.stdtrit(
            [self.num_seeds - 1, 1 / (1 / (NUM_HALVES - 1) + 1 / (self.num_units - 1))],
            (1 + LEVEL) / 2,
        )
        # A few seeds can agree by chance more closely than the data's noise allows.
        of_a_seed = max(for_seeds**2 * self.between_seeds, for_data**2 * self.own)
        # The variants may differ on an example that happens not to be here, so allow for one.
        of_the_data = for_data**2 * (self.shared + self.num_units**-2.0)
        reach = math.sqrt(of_a_seed / self.num_seeds + of_the_data)
        return float(self.mean - reach), float(self.mean + reach)

    def verdict(self, expect: str, margin: float) -> str:
        low, high = self.interval()
        is_negligible = -margin < low and high < margin
        if expect == "same":
            return HOLDS if is_negligible else FAILS if low > 0 or high < 0 else UNDECIDED
        if expect in ("lower", "no higher"):  # from here on, a positive difference is as claimed
            low, high = -high, -low
        if expect.startswith("no "):
            return HOLDS if low > -margin else FAILS if high < 0 else UNDECIDED
        if is_negligible:
            return NO_DIFFERENCE
        return HOLDS if low > 0 else FAILS if high < 0 else UNDECIDED

    def more_seeds(self, expect: str, margin: float) -> int | None:
        """How many more would decide it, if its mean and variances stayed as they are.

        None means that `MAX_SEEDS` would not, because the held-out data's noise is too large.
        """
        for count in range(self.num_seeds, MAX_SEEDS + 1):
            if self._replace(num_seeds=count).verdict(expect, margin) != UNDECIDED:
                return count - self.num_seeds
        return None
