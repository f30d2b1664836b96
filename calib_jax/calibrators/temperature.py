"""Temperature scaling (Guo et al., 2017)."""

import dataclasses
import math

import numpy as np

from calib_jax._utils import checks
from calib_jax.calibrators.base import Calibrator, fitting_logits
from calib_jax.metrics.arrays import Array, softmax, transposed_blocks, widen
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.rows import pick

OBJECTIVES = ("nll", "ece")
_ECE_GRID = [hundredths / 100 for hundredths in range(1, 500)]
_MAX_NEWTON_STEPS = 100
# Newton's method stops after a relative step this small. The error left is about its square.
_STEP_TOLERANCE = 3e-4
# A logit this far below its row's maximum is treated like -inf: it masks its class out.
_MASKED_LOGIT = -1e15
_WARM_START_STRIDE = 16

Blocks = list[np.ndarray]  # each is [K, rows] logits, minus each row's maximum


@dataclasses.dataclass(frozen=True)
class Temperature(Calibrator):
    """Temperature scaling, `softmax(logits / temperature)`, as returned by `fit_temperature`.

    Attributes:
      temperature: a positive number. Above 1 it lowers the confidence, and below 1 it raises it.
      converged: false if the fit found no optimum inside the range that it searched.
    """

    kind = "temperature"
    temperature: float
    _: dataclasses.KW_ONLY
    converged: bool = True

    def __post_init__(self) -> None:
        checks.number("temperature", self.temperature, above=0)

    def _apply(self, form: str, values: Array) -> Array:
        return softmax(self._logits(form, values) / self.temperature)


def fit_temperature(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    weights: Array | None = None,
    objective: str = "nll",
    num_bins: int = 15,
) -> Temperature:
    """Fits a single temperature, by which all logits are divided.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      objective: "nll" minimises the negative log-likelihood. If it has no minimum, because every
        prediction is correct or the model is no better than chance, the temperature is 1 and
        `converged` is false. "ece" picks the lowest ECE among 0.01, 0.02, ..., 4.99, as the MIT
        paper does, and `converged` is false if that is at either end.
      num_bins: the number of bins for the "ece" objective.

    Returns:
      The fitted calibrator.

    Example:
      >>> round(fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1]).temperature, 5)
      1.82048
    """
    checks.choice("objective", objective, OBJECTIVES)
    checks.num_bins(num_bins)
    logits, labels, weights = fitting_logits(logits, labels, probs, weights)
    if objective == "ece":
        return lowest_ece(logits, labels, weights[None], num_bins)[0]
    return lowest_nll(logits, labels, weights)


def lowest_nll(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Temperature:
    """Fits the temperature by NLL, for logits and labels that are already validated."""
    inverse = _fit_inverse_temperature(logits, labels, weights)
    return Temperature(1 / inverse) if inverse else Temperature(1.0, converged=False)


def _blocks(logits: np.ndarray) -> Blocks:
    dtype = np.float64 if logits.dtype == np.float64 else np.float32
    blocks = list(transposed_blocks(logits, dtype))
    for block in blocks:
        with np.errstate(over="ignore"):
            np.maximum(block - block.max(axis=0), _MASKED_LOGIT, out=block)
    return blocks


def _fit_inverse_temperature(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> float | None:
    """Runs Newton's method on 1 / T, in which the NLL is convex. Returns None if no minimum."""
    blocks = _blocks(logits)
    labels_by_block = np.array_split(labels, len(blocks))
    label_logits = np.concatenate(
        [pick(x.T, y) for x, y in zip(blocks, labels_by_block, strict=True)]
    )
    # A row whose label is masked out has the same loss at every temperature, so it is skipped.
    usable = label_logits > _MASKED_LOGIT
    if not (label_logits[usable] < 0).any():
        return None
    # Starting at 0, or at a subsample's answer, makes the steps independent of the logits' scale.
    inverse, low, high = 0.0, 0.0, math.inf
    if len(blocks) > 1 and len(labels) > _WARM_START_STRIDE**2:
        subsample = (x[::_WARM_START_STRIDE] for x in (logits, labels, weights))
        inverse = _fit_inverse_temperature(*subsample) or 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        mean, variance = np.hstack([_moments(block, inverse) for block in blocks])
        slope, curvature = (
            float((x * weights).sum(where=usable)) for x in (mean - label_logits, variance)
        )
        if slope >= 0 and inverse == 0:
            return None
        low, high = (inverse, high) if slope < 0 else (low, inverse)
        proposal = inverse - slope / max(curvature, 1e-300)
        if abs(proposal - inverse) < _STEP_TOLERANCE * inverse:
            return proposal
        inverse = proposal if low < proposal < high else (low + high) / 2
    return None


def _moments(block: np.ndarray, inverse: float) -> np.ndarray:
    """Computes the mean and variance of each row's logits under `softmax(inverse * logits)`."""
    weights = np.exp(inverse * block) if inverse else (block > _MASKED_LOGIT).astype(block.dtype)
    total = weights.sum(axis=0)
    weights *= block
    mean = weights.sum(axis=0) / total
    return np.stack([mean, np.einsum("kn,kn->n", weights, block) / total - mean**2])


def lowest_ece(
    logits: np.ndarray, labels: np.ndarray, weightings: np.ndarray, num_bins: int
) -> list[Temperature]:
    """Fits a temperature by ECE for each of the `[M, N]` weightings of the validated rows."""
    blocks, correct = _blocks(logits), logits.argmax(axis=1) == labels

    def total_gaps(temperature: float) -> list[float]:
        totals = np.concatenate([np.exp(block / temperature).sum(axis=0) for block in blocks])
        bins, gaps = bin_index(1 / totals, num_bins), widen(1 / totals) - correct
        return [abs(np.bincount(bins, gaps * weights)).sum() for weights in weightings]

    lowest = np.argmin([total_gaps(temperature) for temperature in _ECE_GRID], axis=0).tolist()
    return [Temperature(_ECE_GRID[x], converged=0 < x < len(_ECE_GRID) - 1) for x in lowest]
