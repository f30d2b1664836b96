"""Temperature scaling (Guo et al., 2017)."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from calib_jax import _checks
from calib_jax.calibrators.base import Calibrator, as_logits, one_of
from calib_jax.metrics.arrays import Array, softmax, widen
from calib_jax.metrics.bins import equal_width
from calib_jax.metrics.rows import only_labels, pick, read

OBJECTIVES = ("nll", "ece")
_ECE_GRID = np.arange(1, 500) / 100
_MAX_NEWTON_STEPS = 100
# Newton's error after a step is about the square of that step.
_LAST_STEP = 3e-4


@dataclasses.dataclass(frozen=True)
class Temperature(Calibrator):
    """Divides logits by `temperature`. `converged` is false if the fit found no inner optimum."""

    kind = "temperature"
    temperature: float
    converged: bool = True

    def __post_init__(self) -> None:
        _checks.number("temperature", self.temperature, above=0)

    def _apply(self, form: str, values: Array) -> Array:
        return softmax(widen(as_logits(form, values, self.kind)) / self.temperature)


def fit_temperature(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    objective: str = "nll",
    num_bins: int = 15,
) -> Temperature:
    """Fits one temperature to held-out `[N, K]` logits, or `probs=`.

    Args:
      objective: "nll" minimises the negative log-likelihood. Where no temperature does, because
        every row is right or the model is no better than chance, the result is 1 and `converged`
        is false. "ece" takes the lowest ECE over 0.01, 0.02, ..., 4.99, as the MIT paper does,
        and `converged` is false at either end.
      num_bins: the bins of that ECE.

    >>> round(fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1]).temperature, 5)
    1.82048
    """
    _checks.choice("objective", objective, OBJECTIVES)
    form, values = one_of(logits=logits, probs=probs)
    if form == "probs":
        read(only_labels, form, values, labels, None)
    logits = as_logits(form, values, "temperature")
    top, true, correct = read(_top_true_and_correct, "logits", logits, labels, None).values
    shifted = jnp.asarray(logits - top[:, None], jnp.result_type(float))
    if objective == "ece":
        return _lowest_ece(shifted, correct, num_bins)
    return _lowest_nll(shifted, widen(true) - widen(top))


def _top_true_and_correct(logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    predicted = logits.argmax(axis=1)
    return pick(logits, predicted), pick(logits, labels), predicted == labels


def _lowest_nll(shifted: jax.Array, true: np.ndarray) -> Temperature:
    """Newton's method on the inverse temperature, in which the NLL is convex."""
    # A label with logit -inf costs the same at every temperature.
    usable = np.isfinite(true)
    true = true[usable]
    if not (true < 0).any():
        return Temperature(1.0, converged=False)
    # Starting at 0 makes the steps independent of the logits' scale.
    inverse, low, high = 0.0, 0.0, math.inf
    for _ in range(_MAX_NEWTON_STEPS):
        mean, variance = (widen(np.asarray(x))[usable] for x in _moments(shifted, inverse))
        slope, curvature = float(np.mean(mean - true)), float(np.mean(variance))
        if slope >= 0 and inverse == 0:
            return Temperature(1.0, converged=False)
        low, high = (inverse, high) if slope < 0 else (low, inverse)
        proposal = inverse - slope / max(curvature, 1e-300)
        if abs(proposal - inverse) < _LAST_STEP * inverse:
            return Temperature(1 / proposal)
        inverse = proposal if low < proposal < high else (low + high) / 2
    return Temperature(1.0, converged=False)


@jax.jit
def _moments(shifted: jax.Array, inverse: float) -> tuple[jax.Array, jax.Array]:
    """Each row's mean and variance of the logit, under its own tempered probabilities."""
    possible = jnp.isfinite(shifted)
    shifted = jnp.where(possible, shifted, 0)
    weights = jnp.where(possible, jnp.exp(inverse * shifted), 0)
    total = weights.sum(axis=1)
    mean = (weights * shifted).sum(axis=1) / total
    return mean, (weights * shifted * shifted).sum(axis=1) / total - mean**2


def _lowest_ece(shifted: jax.Array, correct: np.ndarray, num_bins: int) -> Temperature:
    everyone = np.ones(len(correct), bool)
    errors = [
        equal_width(np.asarray(_confidence(shifted, value)), correct, everyone, num_bins).ece()
        for value in _ECE_GRID
    ]
    best = int(np.argmin(errors))
    return Temperature(float(_ECE_GRID[best]), converged=0 < best < len(_ECE_GRID) - 1)


@jax.jit
def _confidence(shifted: jax.Array, temperature: float) -> jax.Array:
    return 1 / jnp.exp(shifted / temperature).sum(axis=1)
