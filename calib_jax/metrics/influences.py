"""Each row's influence on a ranking metric, up to a constant.

A metric's sampling error is about that of the mean of these, so no resample needs sorting.
"""

import numpy as np

from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.outcomes import TopLabel, counts_of


class _Ranks:
    """Sums over the rows that rank above or below each row, from one sort."""

    def __init__(self, top: TopLabel):
        self._level = np.unique(widen(top.confidence), return_inverse=True)[1]
        self._shares = counts_of(top) / counts_of(top).sum()

    def mean(self, values: np.ndarray) -> float:
        return float(self._shares @ values)

    def below(self, values: np.ndarray | float, ties: float = 0.5) -> np.ndarray:
        """The mean of `values`, counting only lower rows and this fraction of tied ones."""
        sums = np.bincount(self._level, self._shares * values)
        return (np.cumsum(sums) - (1 - ties) * sums)[self._level]

    def above(self, values: np.ndarray | float, ties: float = 0.5) -> np.ndarray:
        sums = np.bincount(self._level, self._shares * values)
        return (np.cumsum(sums[::-1])[::-1] - (1 - ties) * sums)[self._level]


def on_auroc(top: TopLabel) -> np.ndarray:
    """From DeLong's placement values."""
    ranks, right, wrong = _Ranks(top), top.correct, ~top.correct
    wins = np.where(right, ranks.below(wrong), ranks.above(right))
    pairs = ranks.mean(right) * ranks.mean(wrong)
    other_share = np.where(right, ranks.mean(wrong), ranks.mean(right))
    return ratio(wins - ratio(ranks.mean(wins * right), pairs, 0) * other_share, pairs, empty=0)


def on_aurc(top: TopLabel) -> np.ndarray:
    """A row adds its own point to the curve, and changes the risk at every lower confidence."""
    ranks, wrong = _Ranks(top), ~top.correct
    accepted = ranks.above(1.0)
    risk = ranks.above(wrong) / accepted
    return risk + wrong * ranks.below(1 / accepted) - ranks.below(risk / accepted)


def on_augrc(top: TopLabel) -> np.ndarray:
    ranks, wrong = _Ranks(top), ~top.correct
    return wrong * ranks.below(1.0) + ranks.above(wrong)


def on_average_precision(outcomes: TopLabel) -> np.ndarray:
    """A row changes the precision at every positive row that ranks no higher."""
    ranks, is_positive = _Ranks(outcomes), outcomes.correct
    called, prevalence = ranks.above(1.0, ties=1), ranks.mean(is_positive)
    precision = ranks.above(is_positive, ties=1) / called
    own = precision - ratio(ranks.mean(precision * is_positive), prevalence, empty=0)
    gain, loss = (ranks.below(is_positive * x / called, ties=1) for x in (1, precision))
    return ratio(is_positive * (own + gain) - loss, prevalence, empty=0)
