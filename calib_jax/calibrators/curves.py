"""The base of the calibrators that map one probability to another: histogram, beta and isotonic.

By default, each fits a one-vs-rest curve for every class, and renormalises the results. With
`top_label=True`, or given only `confidence` and `correct`, it fits a single curve to the top
probability.
"""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_jax._utils import checks
from calib_jax.calibrators.base import (
    Calibrator,
    finite_array,
    fitting_rows,
    frozen,
    one_of,
    require_classes,
)
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, namespace, ratio, softmax, widen
from calib_jax.metrics.bins import bin_index, equal_width

Curve = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Curves(Calibrator):
    """The base class of the calibrators that are made of curves.

    Attributes:
      curves: one curve for each class, or a single curve for the top label.
      uncalibrated_classes: the classes that had no examples to fit on. They keep their raw
        probabilities, and the curves divide the remainder among the other classes.
    """

    curves: tuple[Curve, ...]
    _: dataclasses.KW_ONLY
    uncalibrated_classes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not self.curves:
            raise InputError("curves must not be empty.")
        for curve in self.curves:
            self._check(curve)
        for index in self.uncalibrated_classes:
            checks.integer("An uncalibrated class", index, at_least=0, below=len(self.curves))

    @property
    def top_label(self) -> bool:
        """Whether there is a single curve for the top label, rather than one for each class."""
        return len(self.curves) == 1

    def _check(self, curve: Curve) -> None:
        raise NotImplementedError

    def _map(self, curve: Curve, probability: Array) -> Array:
        raise NotImplementedError

    def _apply(self, form: str, values: Array) -> Array:
        xp = namespace(values)
        if form == "confidence":
            if not self.top_label:
                raise InputError(
                    "This calibrator was fitted by class, so it needs every class's probability."
                )
            return self._map(self.curves[0], values)
        probs = softmax(values) if form == "logits" else values
        if self.top_label:
            return _with_top_probability(widen(probs), self._map(self.curves[0], probs.max(axis=1)))
        require_classes(probs, len(self.curves))
        is_fitted = ~np.isin(range(len(self.curves)), self.uncalibrated_classes)[None]
        proportions = _conditional_probs(probs, is_fitted)
        mapped = [self._map(curve, proportions[:, k]) for k, curve in enumerate(self.curves)]
        calibrated = xp.stack(mapped, axis=1) * is_fitted
        raw = _normalised(widen(probs), empty=0)
        # If every curve gives 0 for a row, fall back on its raw probabilities.
        calibrated = _normalised(calibrated, empty=_conditional_probs(raw, is_fitted))
        remainder = 1 - (raw * ~is_fitted).sum(axis=1, keepdims=True)
        return xp.where(is_fitted, calibrated * xp.maximum(remainder, 0), raw)


@dataclasses.dataclass(frozen=True)
class HistogramBinning(Curves):
    """Histogram binning (Zadrozny and Elkan, 2001), as returned by `fit_histogram`.

    Attributes:
      curves: one curve for each class, or a single curve for the top label. A curve lists the
        calibrated probability of each equal-width `(lo, hi]` bin.
      uncalibrated_classes: the classes that keep their raw probabilities.
    """

    kind = "histogram"

    def _check(self, curve: Curve) -> None:
        require_probabilities(finite_array("A curve", curve, ndim=1))

    def _map(self, curve: Curve, probability: Array) -> Array:
        return namespace(probability).asarray(curve)[bin_index(probability, len(curve))]


def fit_histogram(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    weights: Array | None = None,
    top_label: bool = False,
    num_bins: int = 15,
) -> HistogramBinning:
    """Fits histogram binning, which maps each bin of probability to its observed frequency.

    An empty bin maps to its midpoint. When fitting by class, a class with no examples keeps its raw
    probability, with a warning.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      confidence: `[N]` top probabilities, in place of `logits` and `labels`. One curve is then
        fitted to them.
      correct: `[N]` booleans that go with `confidence`, true where the prediction is correct.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      top_label: whether to fit one curve to the top probability, instead of one for each class.
      num_bins: the number of equal-width bins.

    Returns:
      The fitted calibrator.

    Example:
      >>> calibrator = fit_histogram(confidence=[0.9] * 4, correct=[1, 1, 1, 0])
      >>> calibrator.apply(confidence=[0.9]).tolist()
      [0.75]
    """

    def fit(probability: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        bins = equal_width(probability, outcomes, counts, num_bins)
        return ratio(bins.correct, bins.count, empty=(np.arange(num_bins) + 0.5) / num_bins)

    fields = fit_curves(fit, logits, labels, probs, confidence, correct, weights, top_label)
    return HistogramBinning(**fields)


# Probabilities are clipped this far from 0 and 1. In float32, anything closer to 1 rounds to 1.
_CLIP = 2.0**-24


@dataclasses.dataclass(frozen=True)
class BetaCalibration(Curves):
    """Beta calibration (Kull et al., 2017), as returned by `fit_beta`.

    Attributes:
      curves: one curve for each class, or a single curve for the top label. A curve is the
        `(a, b, c)` of `sigmoid(a ln p - b ln(1 - p) + c)`.
      uncalibrated_classes: the classes that keep their raw probabilities.
    """

    kind = "beta"

    def _check(self, curve: Curve) -> None:
        if len(finite_array("A curve", curve, ndim=1)) != 3:
            raise InputError("A curve must be the three numbers a, b and c.")

    def _map(self, curve: Curve, probability: Array) -> Array:
        xp = namespace(probability)
        first, second = _features(probability)
        return xp.exp(-xp.logaddexp(0, -(curve[0] * first + curve[1] * second + curve[2])))


def fit_beta(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    weights: Array | None = None,
    top_label: bool = False,
) -> BetaCalibration:
    """Fits beta calibration by maximum likelihood, with a, b >= 0 so that no curve decreases.

    When fitting by class, a class with no examples keeps its raw probability, with a warning.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      confidence: `[N]` top probabilities, in place of `logits` and `labels`. One curve is then
        fitted to them.
      correct: `[N]` booleans that go with `confidence`, true where the prediction is correct.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      top_label: whether to fit one curve to the top probability, instead of one for each class.

    Returns:
      The fitted calibrator.
    """
    from scipy import optimize, special

    def fit(probability: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        features = np.stack([*_features(probability), np.ones(len(probability))])
        shares = counts / counts.sum()

        def nll(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            log_odds = parameters @ features
            value = shares @ (np.logaddexp(0, log_odds) - outcomes * log_odds)
            return value, features @ (shares * (special.expit(log_odds) - outcomes))

        bounds, options = [(0, None), (0, None), (None, None)], {"ftol": 1e-13, "gtol": 1e-8}
        return optimize.minimize(nll, [1, 1, 0], jac=True, bounds=bounds, options=options).x

    fields = fit_curves(fit, logits, labels, probs, confidence, correct, weights, top_label)
    return BetaCalibration(**fields)


def _features(probability: Array) -> tuple[Array, Array]:
    xp = namespace(probability)
    probability = xp.clip(widen(probability), _CLIP, 1 - _CLIP)
    return xp.log(probability), -xp.log1p(-probability)


@dataclasses.dataclass(frozen=True)
class IsotonicRegression(Curves):
    """Isotonic regression, as returned by `fit_isotonic`.

    Attributes:
      curves: one curve for each class, or a single curve for the top label. A curve is `(xs, ys)`.
        It is linear between those points, and constant beyond them.
      uncalibrated_classes: the classes that keep their raw probabilities.
    """

    kind = "isotonic"

    def _check(self, curve: Curve) -> None:
        xs, ys = finite_array("A curve", curve, ndim=2)
        require_probabilities(ys)
        if np.any(np.diff(xs) <= 0):
            raise InputError("A curve's xs must be strictly increasing.")

    def _map(self, curve: Curve, probability: Array) -> Array:
        xp = namespace(probability)
        xs, ys = xp.asarray(curve[0]), xp.asarray(curve[1])
        probability = xp.clip(widen(probability), xs[0], xs[-1])
        right = xp.minimum(xp.searchsorted(xs, probability, side="right"), len(xs) - 1)
        left = xp.maximum(right - 1, 0)
        # `interp` computes a slope first, which overflows between two subnormal numbers.
        progress = ratio(probability - xs[left], xs[right] - xs[left], empty=1)
        return ys[left] + progress * (ys[right] - ys[left])


def fit_isotonic(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    weights: Array | None = None,
    top_label: bool = False,
) -> IsotonicRegression:
    """Fits isotonic regression: the non-decreasing curve with the least squared error.

    When fitting by class, a class with no examples keeps its raw probability, with a warning.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      confidence: `[N]` top probabilities, in place of `logits` and `labels`. One curve is then
        fitted to them.
      correct: `[N]` booleans that go with `confidence`, true where the prediction is correct.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      top_label: whether to fit one curve to the top probability, instead of one for each class.

    Returns:
      The fitted calibrator.
    """
    from scipy import optimize

    def fit(probability: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        xs, inverse = np.unique(widen(probability), return_inverse=True)
        totals = np.bincount(inverse, counts)
        regression = optimize.isotonic_regression(
            np.bincount(inverse, outcomes * counts) / totals, weights=totals
        )
        corners = np.union1d(regression.blocks[:-1], regression.blocks[1:] - 1)
        return np.array([xs[corners], np.clip(regression.x[corners], 0, 1)])

    fields = fit_curves(fit, logits, labels, probs, confidence, correct, weights, top_label)
    return IsotonicRegression(**fields)


def fit_curves(
    fit: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    logits: Array | None,
    labels: Array | None,
    probs: Array | None,
    confidence: Array | None,
    correct: Array | None,
    weights: Array | None,
    top_label: bool,
) -> dict[str, Any]:
    """Fits each curve with `fit(probability, outcomes, counts)`, and returns the fields."""
    form, values = one_of(logits=logits, probs=probs, confidence=confidence)
    if form == "confidence":
        return {"curves": frozen([fit(*fitting_rows(form, values, correct, weights))])}
    values, labels, counts = fitting_rows(form, values, labels, weights)
    probs = softmax(values) if form == "logits" else values
    if top_label:
        return {"curves": frozen([fit(probs.max(axis=1), probs.argmax(axis=1) == labels, counts)])}
    is_present = np.bincount(labels, minlength=probs.shape[1]) > 0
    if absent := tuple(np.flatnonzero(~is_present).tolist()):
        warnings.warn(
            f"There are no examples of class {', '.join(map(str, absent))} to fit on. Such a class "
            "keeps its raw probability.",
            stacklevel=3,
        )
    proportions = _conditional_probs(probs, is_present[None])
    curves = [fit(column, labels == k, counts) for k, column in enumerate(proportions.T)]
    return {"curves": frozen(curves), "uncalibrated_classes": absent}


def _conditional_probs(probs: Array, is_kept: np.ndarray) -> Array:
    """Computes each class's probability, given that the label is one of the kept classes."""
    return probs if is_kept.all() else _normalised(widen(probs) * is_kept, empty=0)


def _normalised(weights: Array, empty: Array) -> Array:
    return ratio(weights, weights.sum(axis=1, keepdims=True), empty)


def _with_top_probability(probs: Array, confidence: Array) -> Array:
    """Sets the top class's probability, and rescales the other classes to fill the remainder."""
    xp, num_classes = namespace(probs), probs.shape[1]
    is_top = xp.arange(num_classes)[None] == probs.argmax(axis=1)[:, None]
    others = xp.where(is_top, 0, probs)
    proportions = ratio(others, others.sum(axis=1, keepdims=True), empty=1 / (num_classes - 1))
    return xp.where(is_top, confidence[:, None], (1 - confidence[:, None]) * proportions)


def require_probabilities(values: np.ndarray) -> None:
    if values.min() < 0 or values.max() > 1:
        raise InputError("A curve's values must lie in [0, 1].")
