"""Each row's influence, up to a constant, on the metrics that aren't calibration errors.

A metric's sampling error is about that of the mean of these, so nothing needs to be resampled.
"""

from collections.abc import Callable, Iterator

import numpy as np

from calib_jax.metrics import ranking
from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.binary import logistic_fit
from calib_jax.metrics.outcomes import TopLabel, counts_of, ranked_arrays
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.sample import Sample
from calib_jax.metrics.statistics.standard_errors import Linearised, linearise

_SMALLEST_DOUBT = 1e-7


def linear_metrics(sample: Sample) -> Iterator[tuple[str, Callable[[], Linearised]]]:
    """Yields each such metric that the sample supports: its name, and a function to compute it."""
    top, probs, labels, design = sample.ranked_top(), sample.probs, sample.labels, sample.design
    confidence = widen(top.confidence)
    doubt = np.maximum(1 - confidence, _SMALLEST_DOUBT)
    share = design.share(top.correct, confidence)

    def mean(values: np.ndarray) -> Linearised:
        return linearise(np.average(values, weights=design.weights), values, design)

    def of_errors(estimate: float, influence: np.ndarray, cost: float) -> Linearised:
        """A metric that wrong predictions raise, each by about `cost` times its share."""
        with np.errstate(invalid="ignore"):
            variance = np.cov(influence, aweights=design.weights, ddof=0)
        result = linearise(estimate, influence, design)
        return result._replace(rise=share * cost, least_variance=share * float(variance))

    def loss(values: np.ndarray, if_wrong: np.ndarray) -> Linearised:
        cost = np.average(if_wrong, weights=design.weights * doubt)
        return of_errors(np.average(values, weights=design.weights), values, cost)

    yield "accuracy", lambda: mean(widen(top.correct))._replace(fall=share)
    yield "mean_confidence", lambda: mean(confidence)._replace(fall=share / 4)
    if probs is not None and labels is not None:
        yield "negative_log_likelihood", lambda: loss(probs.nll(labels), -np.log(doubt))
        yield "brier", lambda: loss(probs.brier(labels), 2 * confidence**2)
    if outcomes := sample.positive_class():
        yield "calibration_slope", lambda: _coefficient(outcomes, design, with_slope=True)
        yield "calibration_intercept", lambda: _coefficient(outcomes, design, with_slope=False)
        yield "roc_auc", lambda: _area(outcomes.auroc(), on_auroc(outcomes), outcomes, design)
        yield "average_precision", lambda: _average_precision(outcomes, design)
    yield "auroc", lambda: _area(top.auroc(), on_auroc(top), top, design)
    yield "aurc", lambda: of_errors(top.aurc(), on_aurc(top), cost=1)
    yield "augrc", lambda: of_errors(top.augrc(), on_augrc(top), cost=0.5)


def _coefficient(outcomes: TopLabel, design: Design, *, with_slope: bool) -> Linearised:
    arrays = outcomes.confidence, outcomes.correct, design.weights
    estimate, influence, variance = logistic_fit(*arrays, with_slope=with_slope)
    result, count = linearise(estimate, influence, design), design.num_rarer(outcomes.correct)
    # A few confident mistakes can decide the fit, so allow for one more of their size.
    step = float(ratio(np.sum(abs(result.deviations) ** 3), np.sum(result.deviations**2), empty=0))
    return result._replace(
        freedom=min(result.freedom, count - 1 if count >= 2 else 0),
        fall=step,
        rise=step,
        least_variance=variance * design.share(outcomes.correct, outcomes.confidence),
    )


def _area(estimate: float, influence: np.ndarray, outcomes: TopLabel, design: Design) -> Linearised:
    """An area under a curve, which one more row of the rarer outcome could move either way."""
    result, count = linearise(estimate, influence, design), design.num_rarer(outcomes.correct)
    return result._replace(
        freedom=min(result.freedom, max(count - 1, 1)),
        fall=estimate / 2 / (1 + count),
        rise=(1 - estimate) / 2 / (1 + count),
    )


def _average_precision(outcomes: TopLabel, design: Design) -> Linearised:
    estimate = ranking.average_precision(*ranked_arrays(outcomes))
    return _area(estimate, on_average_precision(outcomes), outcomes, design)


class _Ranks:
    """Sums over the rows that rank above or below each row, from one sort."""

    def __init__(self, top: TopLabel):
        self._level = np.unique(widen(ranked_arrays(top)[0]), return_inverse=True)[1]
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
