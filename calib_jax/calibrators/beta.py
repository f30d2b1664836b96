"""Beta calibration (Kull et al., 2017)."""

import dataclasses

import numpy as np

from calib_jax.calibrators.base import finite_array
from calib_jax.calibrators.curves import Curve, Curves, fit_curves
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, namespace, widen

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
