"""Fits a small, penalised linear correction to logits, by L-BFGS."""

from typing import NamedTuple

import numpy as np

from calib_jax._utils.lbfgs import minimize
from calib_jax.metrics.arrays import transposed_blocks

_OPTIONS = {"maxiter": 500, "ftol": 1e-10, "gtol": 1e-6, "maxcor": 10}
_SEPARATED_NLL = 1e-5  # an NLL this low means that no finite optimum exists


class Correction(NamedTuple):
    """The corrected logits are `x + scales * x + matrix @ x + biases`.

    Attributes:
      scales: `[K]`, or `[1]` if the classes share one.
      matrix: `[K, K]` with a zero diagonal, or empty.
    """

    scales: np.ndarray
    biases: np.ndarray
    matrix: np.ndarray


def fit_correction(
    logits: np.ndarray, labels: np.ndarray, counts: np.ndarray, penalties: Correction
) -> tuple[Correction, bool]:
    """Minimises the mean NLL plus each parameter's square times its penalty.

    Args:
      logits: `[N, K]`. A class with logit `-inf` keeps probability 0.
      penalties: one for each parameter, and so also the parameters' shapes.

    Returns:
      The correction, and whether the fit found an optimum.
    """
    problem, penalty = _Problem(logits, labels, counts, penalties), _flattened(penalties)
    # In these units the loss curves about equally in every direction, which saves many steps.
    units = 1 / np.sqrt(_flattened(problem.curvature()) + 2 * penalty + 1e-9)

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = position * units
        value, gradient = problem.nll(_unflattened(parameters, penalties))
        slopes = _flattened(gradient) + 2 * penalty * parameters
        return value + penalty @ parameters**2, slopes * units

    fit = minimize(loss, np.zeros(len(units)), _OPTIONS)
    is_stationary = fit.success or abs(fit.jac).max() < 1e-4
    return _unflattened(fit.x * units, penalties), bool(is_stationary and fit.fun > _SEPARATED_NLL)


class _Problem:
    """The rows as `[K, rows]` blocks that fit the CPU's cache."""

    def __init__(
        self, logits: np.ndarray, labels: np.ndarray, counts: np.ndarray, shapes: Correction
    ):
        self._zeros = Correction(*map(np.zeros_like, shapes))
        blocks = list(transposed_blocks(logits, float))
        self._labels = np.array_split(labels, len(blocks))
        self._shares = np.array_split(counts / counts.sum(), len(blocks))
        self._impossible = [np.nonzero(np.isinf(block)) for block in blocks]
        self._blocks = [np.nan_to_num(block, copy=False, neginf=0) for block in blocks]

    def nll(self, correction: Correction) -> tuple[float, Correction]:
        value, gradient = 0.0, Correction(*map(np.copy, self._zeros))
        for index, (x, labels, shares) in enumerate(
            zip(self._blocks, self._labels, self._shares, strict=True)
        ):
            logits, true = self._corrected(index, correction), (labels, np.arange(len(labels)))
            value -= shares @ logits[true]
            residuals = np.exp(logits, out=logits)
            totals = residuals.sum(axis=0)
            value += shares @ np.log(totals)
            residuals *= shares / totals
            residuals[true] -= shares
            _accumulate(gradient, residuals, x)
        return value, gradient

    def curvature(self) -> Correction:
        """The diagonal of the Hessian before any correction."""
        diagonal = Correction(*map(np.copy, self._zeros))
        for index, (x, shares) in enumerate(zip(self._blocks, self._shares, strict=True)):
            probs = np.exp(self._corrected(index, self._zeros))
            probs /= probs.sum(axis=0)
            _accumulate(diagonal, shares * probs * (1 - probs), x**2)
        return diagonal

    def _corrected(self, index: int, correction: Correction) -> np.ndarray:
        x = self._blocks[index]
        if correction.matrix.size:
            logits = (correction.matrix + np.diag(1 + correction.scales)) @ x
        else:
            logits = x * (1 + correction.scales[:, None])
        logits += correction.biases[:, None]
        logits[self._impossible[index]] = -np.inf
        logits -= logits.max(axis=0)
        return logits


def _accumulate(sums: Correction, residuals: np.ndarray, x: np.ndarray) -> None:
    by_class = np.einsum("kn,kn->k", residuals, x)
    sums.scales[:] += by_class if len(sums.scales) > 1 else by_class.sum()
    sums.biases[:] += residuals.sum(axis=1)
    if sums.matrix.size:
        sums.matrix[:] += residuals @ x.T
        np.fill_diagonal(sums.matrix, 0)


def _flattened(correction: Correction) -> np.ndarray:
    return np.concatenate([part.ravel() for part in correction])


def _unflattened(values: np.ndarray, like: Correction) -> Correction:
    parts = np.split(values, np.cumsum([part.size for part in like])[:-1])
    return Correction(*(x.reshape(part.shape) for x, part in zip(parts, like, strict=True)))
