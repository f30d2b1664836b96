"""Calibrators that map one probability to another: histogram binning, beta and isotonic.

Each fits a curve for each class against the rest, and renormalises. With `top_label=True`, or on
`confidence` and `correct` alone, it fits one curve to the top probability.
"""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_jax import _checks, metrics
from calib_jax.calibrators.base import (
    Calibrator,
    checked_labels,
    finite_array,
    frozen,
    one_of,
    require_classes,
)
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, namespace, ratio, softmax, widen
from calib_jax.metrics.bins import bin_index, equal_width

Curve = tuple[Any, ...]

# Probabilities are kept this far from 0 and 1, which float32 can't tell apart any closer.
_BETA_CLIP = 2.0**-24


@dataclasses.dataclass(frozen=True)
class _Curves(Calibrator):
    """`curves` holds one curve for each class, or just one for the top label.

    The `uncalibrated_classes` had no examples to fit on. They keep their raw probabilities, and
    the curves divide the remainder among the other classes.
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
            _checks.integer("An uncalibrated class", index, at_least=0, below=len(self.curves))

    @property
    def top_label(self) -> bool:
        return len(self.curves) == 1

    def _check(self, curve: Curve) -> None:
        raise NotImplementedError

    def _map(self, curve: Curve, chance: Array) -> Array:
        raise NotImplementedError

    def _apply(self, form: str, values: Array) -> Array:
        xp = namespace(values)
        if form == "confidence":
            if not self.top_label:
                raise InputError("This calibrator was fitted by class, so it needs every class.")
            return self._map(self.curves[0], values)
        probs = softmax(values) if form == "logits" else values
        if self.top_label:
            return _with_top(widen(probs), self._map(self.curves[0], probs.max(axis=1)))
        require_classes(probs, len(self.curves))
        is_fitted = ~np.isin(range(len(self.curves)), self.uncalibrated_classes)[None]
        shares = _shares_among(probs, is_fitted)
        mapped = [self._map(curve, shares[:, k]) for k, curve in enumerate(self.curves)]
        calibrated = xp.stack(mapped, axis=1) * is_fitted
        raw = _normalised(widen(probs), empty=0)
        # Where every curve gives 0, the raw probabilities are all that is known.
        calibrated = _normalised(calibrated, empty=_shares_among(raw, is_fitted))
        remainder = 1 - (raw * ~is_fitted).sum(axis=1, keepdims=True)
        return xp.where(is_fitted, calibrated * xp.maximum(remainder, 0), raw)


@dataclasses.dataclass(frozen=True)
class HistogramBinning(_Curves):
    """A curve is the value for each equal-width `(lo, hi]` bin (Zadrozny and Elkan, 2001)."""

    kind = "histogram"

    def _check(self, curve: Curve) -> None:
        _require_probabilities(finite_array("A curve", curve, ndim=1))

    def _map(self, curve: Curve, chance: Array) -> Array:
        return namespace(chance).asarray(curve)[bin_index(chance, len(curve))]


@dataclasses.dataclass(frozen=True)
class BetaCalibration(_Curves):
    """A curve is (a, b, c) in `sigmoid(a ln p - b ln(1 - p) + c)` (Kull et al., 2017)."""

    kind = "beta"

    def _check(self, curve: Curve) -> None:
        if len(finite_array("A curve", curve, ndim=1)) != 3:
            raise InputError("A curve must be the three numbers a, b and c.")

    def _map(self, curve: Curve, chance: Array) -> Array:
        xp = namespace(chance)
        first, second = _beta_features(chance)
        return xp.exp(-xp.logaddexp(0, -(curve[0] * first + curve[1] * second + curve[2])))


@dataclasses.dataclass(frozen=True)
class IsotonicRegression(_Curves):
    """A curve is (xs, ys): straight between those points, and flat beyond them."""

    kind = "isotonic"

    def _check(self, curve: Curve) -> None:
        xs, ys = finite_array("A curve", curve, ndim=2)
        _require_probabilities(ys)
        if np.any(np.diff(xs) <= 0):
            raise InputError("A curve's xs must rise.")

    def _map(self, curve: Curve, chance: Array) -> Array:
        xp = namespace(chance)
        xs, ys = xp.asarray(curve[0]), xp.asarray(curve[1])
        chance = xp.clip(widen(chance), xs[0], xs[-1])
        right = xp.minimum(xp.searchsorted(xs, chance, side="right"), len(xs) - 1)
        left = xp.maximum(right - 1, 0)
        # `interp` computes a slope first, which overflows between two subnormal numbers.
        progress = ratio(chance - xs[left], xs[right] - xs[left], empty=1)
        return ys[left] + progress * (ys[right] - ys[left])


def fit_histogram(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    top_label: bool = False,
    num_bins: int = 15,
) -> HistogramBinning:
    """Each bin's observed frequency; an empty bin gets its midpoint.

    Like `fit_beta` and `fit_isotonic`, it takes `logits` or `probs=` with `labels` and optionally
    `top_label=True`, or else `confidence=` with `correct=`. A class that `labels` lacks keeps its
    raw probability, with a warning.
    """

    def fit(chance: np.ndarray, happened: np.ndarray) -> np.ndarray:
        bins = equal_width(chance, happened, np.ones(len(chance), bool), num_bins)
        return ratio(bins.correct, bins.count, empty=(np.arange(num_bins) + 0.5) / num_bins)

    return HistogramBinning(
        **_fit_curves(fit, logits, labels, probs, confidence, correct, top_label)
    )


def fit_beta(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    top_label: bool = False,
) -> BetaCalibration:
    """Maximum likelihood with a, b >= 0. It takes its data as `fit_histogram` does."""
    from scipy import optimize, special

    def fit(chance: np.ndarray, happened: np.ndarray) -> np.ndarray:
        features = np.stack([*_beta_features(chance), np.ones(len(chance))])

        def nll(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            odds = parameters @ features
            value = np.mean(np.logaddexp(0, odds) - happened * odds)
            return value, features @ (special.expit(odds) - happened) / len(chance)

        bounds, options = [(0, None), (0, None), (None, None)], {"ftol": 1e-13, "gtol": 1e-8}
        return optimize.minimize(nll, [1, 1, 0], jac=True, bounds=bounds, options=options).x

    return BetaCalibration(
        **_fit_curves(fit, logits, labels, probs, confidence, correct, top_label)
    )


def fit_isotonic(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    top_label: bool = False,
) -> IsotonicRegression:
    """The rising curve of least squared error. It takes its data as `fit_histogram` does."""
    from scipy import optimize

    def fit(chance: np.ndarray, happened: np.ndarray) -> np.ndarray:
        xs, tie, counts = np.unique(widen(chance), return_inverse=True, return_counts=True)
        found = optimize.isotonic_regression(np.bincount(tie, happened) / counts, weights=counts)
        corners = np.union1d(found.blocks[:-1], found.blocks[1:] - 1)
        return np.array([xs[corners], np.clip(found.x[corners], 0, 1)])

    return IsotonicRegression(
        **_fit_curves(fit, logits, labels, probs, confidence, correct, top_label)
    )


def _fit_curves(
    fit: Callable[[np.ndarray, np.ndarray], np.ndarray],
    logits: Array | None,
    labels: Array | None,
    probs: Array | None,
    confidence: Array | None,
    correct: Array | None,
    top_label: bool,
) -> dict[str, Any]:
    """The fields of the fitted calibrator."""
    form, values = one_of(logits=logits, probs=probs, confidence=confidence)
    if form == "confidence":
        top = metrics.from_confidence(values, correct)
        return {"curves": frozen([fit(top.confidence, top.correct)])}
    labels = checked_labels(form, values, labels)
    probs = softmax(np.asarray(values)) if form == "logits" else np.asarray(values)
    if top_label:
        return {"curves": frozen([fit(probs.max(axis=1), probs.argmax(axis=1) == labels)])}
    is_present = np.bincount(labels, minlength=probs.shape[1]) > 0
    if absent := tuple(np.flatnonzero(~is_present).tolist()):
        warnings.warn(
            f"There are no examples of class {', '.join(map(str, absent))} to fit on. Such a class "
            "keeps its raw probability.",
            stacklevel=3,
        )
    shares = _shares_among(probs, is_present[None])
    curves = [fit(column, labels == k) for k, column in enumerate(shares.T)]
    return {"curves": frozen(curves), "uncalibrated_classes": absent}


def _shares_among(probs: Array, is_kept: np.ndarray) -> Array:
    """Each class's probability, given that the label is one of the kept classes."""
    return probs if is_kept.all() else _normalised(widen(probs) * is_kept, empty=0)


def _normalised(weights: Array, empty: Array) -> Array:
    return ratio(weights, weights.sum(axis=1, keepdims=True), empty)


def _with_top(probs: Array, confidence: Array) -> Array:
    """Gives the top class this confidence, and shares the rest in the old proportions."""
    xp, num_classes = namespace(probs), probs.shape[1]
    is_top = xp.arange(num_classes)[None] == probs.argmax(axis=1)[:, None]
    others = xp.where(is_top, 0, probs)
    shares = ratio(others, others.sum(axis=1, keepdims=True), empty=1 / (num_classes - 1))
    return xp.where(is_top, confidence[:, None], (1 - confidence[:, None]) * shares)


def _beta_features(chance: Array) -> tuple[Array, Array]:
    xp = namespace(chance)
    chance = xp.clip(widen(chance), _BETA_CLIP, 1 - _BETA_CLIP)
    return xp.log(chance), -xp.log1p(-chance)


def _require_probabilities(values: np.ndarray) -> None:
    if values.min() < 0 or values.max() > 1:
        raise InputError("A curve's values must lie in [0, 1].")
