"""Vector scaling (Guo et al., 2017)."""

import dataclasses

import numpy as np

from calib_jax._utils import checks
from calib_jax.calibrators.base import Calibrator, finite_array, fitting_logits, frozen
from calib_jax.calibrators.temperature import lowest_nll
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, namespace, softmax, widen
from calib_jax.metrics.rows import pick


@dataclasses.dataclass(frozen=True)
class VectorScaling(Calibrator):
    """Vector scaling, `softmax(weights * z + biases)`, as returned by `fit_vector`.

    A class whose z is `-inf` keeps probability 0.

    Attributes:
      weights, biases: K numbers each, one for each class.
      fitted_on: "logits" if z is the logits, or "probs" if z is the logarithm of the probabilities.
      converged: false if the optimiser failed, or if no finite optimum exists.
    """

    kind = "vector"
    weights: tuple[float, ...]
    biases: tuple[float, ...]
    _: dataclasses.KW_ONLY
    fitted_on: str = "logits"
    converged: bool = True

    def __post_init__(self) -> None:
        finite_array("weights and biases", [self.weights, self.biases], ndim=2)
        checks.choice("fitted_on", self.fitted_on, ("logits", "probs"))

    def _apply(self, form: str, values: Array) -> Array:
        if form == "logits" and self.fitted_on == "probs":
            form, values = "probs", softmax(values)
        if form == "probs" and self.fitted_on == "logits":
            raise InputError(
                "This vector scaling was fitted on logits, and probabilities don't determine them. "
                "Give it logits, or fit it on probabilities."
            )
        logits = self._logits(form, values, len(self.weights))
        return softmax(_scaled(logits, np.array(self.weights), np.array(self.biases)))


def fit_vector(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    weights: Array | None = None,
) -> VectorScaling:
    """Fits a weight and a bias for each class by NLL, starting from the best temperature.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes. Every class must occur.
      probs: `[N, K]` probabilities, in place of `logits`.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      The fitted calibrator. If it was fitted on logits, it can only be applied to logits.
    """
    from scipy import optimize

    logits, labels, counts = fitting_logits(logits, labels, probs, weights)
    logits, num_classes = widen(logits), logits.shape[1]
    # A row whose label has logit -inf has the same loss for all parameters, so it is dropped.
    possible = np.isfinite(pick(logits, labels))
    logits, labels, counts = logits[possible], labels[possible], counts[possible]
    if absent := sorted(set(range(num_classes)) - set(labels.tolist())):
        raise InputError(
            f"Vector scaling needs examples of every class, and class {absent[0]} has none: it "
            "would never be predicted again. Use more data, or a temperature."
        )
    inverse, shares = 1 / lowest_nll(logits, labels, counts).temperature, counts / counts.sum()
    logits = logits * inverse
    finite_logits = np.where(np.isfinite(logits), logits, 0)

    def nll(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        residuals = softmax(_scaled(logits, *np.split(parameters, 2)))
        value = -np.log(np.maximum(pick(residuals, labels), 1e-300)) @ shares
        residuals[np.arange(len(labels)), labels] -= 1
        residuals *= shares[:, None]
        slopes = np.einsum("nk,nk->k", residuals, finite_logits), residuals.sum(axis=0)
        return value, np.concatenate(slopes)

    start = np.repeat([1.0, 0.0], num_classes)
    options = {"maxiter": 500, "ftol": 1e-12, "gtol": 1e-7}
    fit = optimize.minimize(nll, start, jac=True, method="L-BFGS-B", options=options)
    scales, biases = np.split(fit.x, 2)
    # An NLL of nearly 0 means that the classes are separable, and no finite optimum exists.
    converged = bool(fit.success and fit.fun > 1e-5)
    form = "logits" if probs is None else "probs"
    return VectorScaling(
        frozen(scales * inverse), frozen(biases), fitted_on=form, converged=converged
    )


def _scaled(logits: Array, weights: np.ndarray, biases: np.ndarray) -> Array:
    xp = namespace(logits)
    possible = logits != -np.inf
    return xp.where(possible, xp.where(possible, logits, 0) * weights[None] + biases[None], -np.inf)
