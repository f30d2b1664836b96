"""Isotonic regression."""

import dataclasses

import numpy as np

from calib_jax.calibrators.base import finite_array
from calib_jax.calibrators.curves import Curve, Curves, fit_curves, require_probabilities
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, namespace, ratio, widen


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
