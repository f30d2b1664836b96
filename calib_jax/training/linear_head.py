"""Multinomial logistic regression on fixed features, along a path of L2 penalties."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calib_jax._utils.lbfgs import minimize

_OPTIONS = {"maxiter": 300, "ftol": 1e-7, "gtol": 1e-5}


class LinearHead(NamedTuple):
    """Its logits are `features @ kernel + bias`. `loss` is its training cross-entropy."""

    penalty: float
    kernel: np.ndarray
    bias: np.ndarray
    loss: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias


def fit_heads(
    features: np.ndarray,
    labels: np.ndarray,
    class_weights: np.ndarray,
    offsets: np.ndarray,
    penalties: Sequence[float],
) -> Iterator[LinearHead]:
    """Yields a head for each penalty from the strongest, each starting from the one before.

    The loss is the weighted mean cross-entropy of `logits + offsets`, plus `penalty / 2` times the
    squared kernel. The features are centred and share one scale, so that a penalty means the same
    for every backbone.
    """
    from scipy import special

    mean = features.mean(axis=0, dtype=float)
    scale = float(np.sqrt(features.var(axis=0, dtype=float).mean())) or 1.0
    inputs = ((features - mean) / scale).astype(np.float32)
    shares = class_weights[labels] / class_weights[labels].sum()
    true = np.arange(len(labels)), labels
    shape = inputs.shape[1] + 1, len(offsets)  # the last row is the bias

    def loss(flat: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        kernel, bias = np.split(flat.reshape(shape), [-1])
        log_probs = special.log_softmax(inputs @ kernel.astype(np.float32) + bias + offsets, axis=1)
        residuals = np.exp(log_probs)
        residuals[true] -= 1
        residuals *= shares[:, None]
        slopes = [inputs.T @ residuals.astype(np.float32) + penalty * kernel, residuals.sum(axis=0)]
        value = penalty / 2 * np.sum(kernel**2) - shares @ log_probs[true]
        return value, np.vstack(slopes).ravel()

    flat = np.zeros(shape).ravel()
    for penalty in sorted(penalties, reverse=True):
        flat = minimize(functools.partial(loss, penalty=penalty), flat, _OPTIONS).x
        kernel = flat.reshape(shape)[:-1] / scale
        bias = flat.reshape(shape)[-1] - mean @ kernel
        yield LinearHead(
            penalty, kernel.astype(np.float32), bias.astype(np.float32), loss(flat, 0)[0]
        )
