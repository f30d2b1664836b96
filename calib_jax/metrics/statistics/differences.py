"""The difference between two models' results on the same rows, and its test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.standard_errors import Linearised, linearise


class Comparison(NamedTuple):
    """A paired comparison of two models on one metric.

    Attributes:
      a, b: the metric's value for each model.
      difference: `a - b`.
      low, high: the ends of the confidence interval of the difference.
      p_value: the two-sided p-value of the hypothesis that there is no difference.
    """

    a: float
    b: float
    difference: float
    low: float
    high: float
    p_value: float


class Difference(NamedTuple):
    """Two models' values of one metric, and the sampling error of `a - b`.

    Attributes:
      spread, freedom: the standard error, or NaN if it is unknown, and its degrees of freedom.
      bias: the difference between the two estimates' biases lies between 0 and this.
    """

    a: float
    b: float
    spread: float = np.nan
    freedom: float = 0.0
    bias: float = 0.0

    @classmethod
    def of_linearised(cls, a: Linearised, b: Linearised, *, is_a_rate: bool) -> "Difference":
        paired = Linearised(0.0, a.deviations - b.deviations, min(a.freedom, b.freedom))
        spread, freedom = paired.spread()
        if is_a_rate:  # the models may differ on rows that happen not to be here
            spread = float(np.hypot(spread, max(a.fall, b.fall)))
        return cls(a.estimate, b.estimate, spread, freedom)

    @classmethod
    def mean(cls, repeats: Sequence["Difference"]) -> "Difference":
        """Of repeats on the same rows, which therefore don't reduce the sampling error."""
        return cls(*np.mean(repeats, axis=0).tolist())

    def tested(self, level: float) -> Comparison:
        from scipy import special

        difference = self.a - self.b
        unknown = Comparison(self.a, self.b, difference, np.nan, np.nan, np.nan)
        if not np.isfinite(difference + self.spread):
            return unknown
        if not self.freedom:  # one cluster can show no difference
            return unknown._replace(low=-np.inf, high=np.inf, p_value=1.0)
        lower, upper = sorted([difference, difference - self.bias])
        spread = max(self.spread, 1e-12)
        half_width = float(special.stdtrit(self.freedom, (1 + level) / 2) * spread)
        p_value = float(2 * special.stdtr(self.freedom, -max(lower, -upper, 0) / spread))
        return unknown._replace(low=lower - half_width, high=upper + half_width, p_value=p_value)


class Rate(NamedTuple):
    """The mean of `[N]` values, over the rows where `among` is true."""

    values: np.ndarray
    among: np.ndarray

    def mean(self, weights: np.ndarray) -> float:
        total = weights @ self.among
        return float((weights * self.among) @ self.values / total) if total else np.nan


def of_rates(a: Rate, b: Rate, design: Design) -> Difference:
    """The two may be over different rows, such as those that each model accepts."""
    if not (a.among.any() and b.among.any()):
        return Difference(a.mean(design.weights), b.mean(design.weights))
    return Difference.of_linearised(_linearised(a, design), _linearised(b, design), is_a_rate=True)


def _linearised(rate: Rate, design: Design) -> Linearised:
    estimate, own = rate.mean(design.weights), Design(design.weights * rate.among, design.clusters)
    influence = rate.among * (rate.values - estimate) * design.weights.sum() / own.weights.sum()
    result = linearise(estimate, influence, design)
    return result._replace(freedom=own.freedom, fall=1 / (1 + own.freedom))
