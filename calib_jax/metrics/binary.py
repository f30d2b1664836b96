"""Metrics of the positive class's probability, for a classifier of two classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calib_jax.metrics import ranking
from calib_jax.metrics.arrays import Array, namespace, ratio, widen
from calib_jax.metrics.classwise import positive_rows
from calib_jax.metrics.outcomes import reaches
from calib_jax.metrics.rows import as_floats

_MAX_NEWTON_STEPS = 100
# Beyond this, a probability that was saved in float32 is exactly 0 or 1.
_MAX_LOG_ODDS = np.log(2.0**24)


class DecisionRates(NamedTuple):
    """How well a threshold on the positive class's probability decides. Each is NaN if undefined.

    Attributes:
      sensitivity: the fraction of positive rows that are called positive (recall).
      specificity: the fraction of negative rows that are called negative.
      precision: the fraction of the rows called positive that are positive.
    """

    sensitivity: Array
    specificity: Array
    precision: Array


def roc_auc(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the area under the ROC curve, as scikit-learn's `roc_auc_score` does.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      The chance that a positive row has a higher probability than a negative one. It is NaN if only
      one class occurs.

    Example:
      >>> float(roc_auc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]))
      0.75
    """
    return _ranking_metric(ranking.auroc, probs, labels, mask, weights)


def average_precision(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the area under the precision-recall curve, as `average_precision_score` does.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1, or NaN if no row is positive. Guessing scores the fraction of positives.
    """
    return _ranking_metric(ranking.average_precision, probs, labels, mask, weights)


def _ranking_metric(
    metric: Callable[..., Array],
    probs: Array,
    labels: Array,
    mask: Array | None,
    weights: Array | None,
) -> Array:
    rows = positive_rows(probs, labels, mask, weights)
    keys, is_positive = rows.values
    if (probs := as_floats(probs)).ndim == 2:
        xp = namespace(keys)
        keys = xp.where(rows.mask, ranking.sort_keys(xp.asarray(probs), column=1), 0)
    return rows.result(metric(keys, is_positive, rows.counts))


def decision_rates(
    probs: Array,
    labels: Array,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    threshold: float = 0.5,
) -> DecisionRates:
    """Computes the sensitivity, specificity and precision at a threshold.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      threshold: a row is called positive if its probability is at least this.

    Returns:
      The three rates, as `DecisionRates`.

    Example:
      >>> [float(x) for x in decision_rates([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1], threshold=0.4)]
      [0.5, 0.5, 0.5]
    """
    rows = positive_rows(probs, labels, mask, weights)
    probability, is_positive = rows.values
    is_called = reaches(probability, threshold)
    is_right = is_called == is_positive

    def rate(among: Array) -> Array:
        counts = rows.counts * among
        return rows.result(ratio((counts * is_right).sum(), counts.sum()))

    return DecisionRates(rate(is_positive), rate(~is_positive), rate(is_called))


def calibration_slope(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> float:
    """Computes the slope of a logistic regression of the label on the predicted log-odds.

    It runs in NumPy, not under `jit`. Probabilities are kept about 6e-8 away from 0 and 1.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      1 for a calibrated model, less if its probabilities are too extreme, and more if they are too
      timid. It is NaN if a threshold separates the classes, so that no finite slope fits best.
    """
    rows = positive_rows(probs, labels, mask, weights)
    probability, is_positive = rows.values
    return logistic_fit(probability, is_positive, rows.counts, with_slope=True)[0]


def calibration_intercept(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> float:
    """Computes the best constant to add to the predicted log-odds (calibration in the large).

    The slope is held at 1, as is usual for clinical prediction models. It runs in NumPy, not under
    `jit`.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      0 for a calibrated model, and less if it overstates the positive class. It is NaN if only one
      class occurs.

    Example:
      >>> round(calibration_intercept([0.5] * 4, [0, 0, 0, 1]), 4)  # log(1 / 3)
      -1.0986
    """
    rows = positive_rows(probs, labels, mask, weights)
    probability, is_positive = rows.values
    return logistic_fit(probability, is_positive, rows.counts, with_slope=False)[0]


def logistic_fit(
    probability: np.ndarray, is_positive: np.ndarray, counts: np.ndarray, *, with_slope: bool
) -> tuple[float, np.ndarray, float]:
    """Returns the slope or intercept, each row's influence, and their variance under the fit."""
    from scipy import special

    log_odds = special.logit(np.minimum(widen(probability), 1)).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    negatives, positives = (log_odds[(is_positive == y) & (counts > 0)] for y in (False, True))
    failure = np.nan, np.full(len(log_odds), np.nan), np.nan
    if not (len(negatives) and len(positives)):
        return failure
    if with_slope and (negatives.max() <= positives.min() or positives.max() <= negatives.min()):
        return failure
    shares, ones = counts / counts.sum(), np.ones(len(log_odds))
    features, offset = (np.stack([log_odds, ones]), 0) if with_slope else (ones[None], log_odds)
    parameters = np.zeros(len(features))
    # Each step moves no row's log-odds too far, because Newton's method can overshoot.
    max_move = 4.0
    for _ in range(_MAX_NEWTON_STEPS):
        fitted = special.expit(parameters @ features + offset)
        inverse = np.linalg.pinv((features * (shares * fitted * (1 - fitted))) @ features.T)
        step = inverse @ (features @ (shares * (is_positive - fitted)))
        move = float(np.sqrt(shares @ (step @ features) ** 2))
        if move < 1e-7:
            influence = (inverse[0] @ features) * (is_positive - fitted)
            return float((parameters + step)[0]), influence, float(inverse[0, 0])
        max_move *= 0.95
        parameters += step * min(1, max_move / move)
    return failure
