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
from calib_jax.calibrators.base import Calibrator, fitting_rows, frozen, one_of, require_classes
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, namespace, ratio, softmax, widen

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
