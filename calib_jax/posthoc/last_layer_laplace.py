"""A Laplace approximation of the last layer, with Kronecker factors and the probit link.

With features h and probabilities p of the training rows, the curvature is the Kronecker product of
sum h h' = U diag(a) U' and mean(diag p - p p') = V diag(g) V'. Under a prior precision t, logit k
of a new row has the variance sum_ij (U'h)_i^2 V_kj^2 / (a_i g_j + t).
"""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from scipy import special

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import namespace
from calib_jax.posthoc.contract import FittingData, Posthoc, Source, State

PRIOR_PRECISIONS = np.logspace(-4, 4, 33)
_MAX_FEATURES = 8192  # a factor has the square of this many entries


def laplace(prior_precision: float | None = None) -> Posthoc:
    """Last-layer Laplace (Kristiadi et al., 2020), for a single network that ends in `nn.Dense`.

    Args:
      prior_precision: of the Gaussian prior on the last layer's weights and biases. By default it
        is the one of 33 values from 1e-4 to 1e4 with the lowest validation NLL.

    Returns:
      A `Posthoc` that divides each logit by `sqrt(1 + pi * variance / 8)`.
    """
    if prior_precision is not None:
        checks.number("prior_precision", prior_precision, above=0)

    def fit(data: FittingData) -> State:
        labels = None if prior_precision else data.labels("validation")
        factors = kronecker_factors(data.in_chunks(_outputs, "train"))
        if labels is None:
            return {**factors, "prior_precision": prior_precision}
        chunks = data.in_chunks(_outputs, "validation")
        features, logits = map(np.concatenate, zip(*chunks, strict=True))
        return {**factors, "prior_precision": best_precision(factors, features, logits, labels)}

    def logits(state: State, source: Source, images: jax.Array) -> jax.Array:
        return probit_logits(state, state["prior_precision"], *_outputs(source, images))

    return Posthoc(logits=logits, fit=fit)


def _outputs(source: Source, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The features, with a 1 for the bias, and the logits."""
    features = source.features(images)
    if features.shape[1] > _MAX_FEATURES:
        raise InputError(
            f"laplace takes at most {_MAX_FEATURES:,} features, and this network's last layer has "
            f"{features.shape[1]:,}."
        )
    with_bias = jax.numpy.pad(features, [(0, 0), (0, 1)], constant_values=1)
    return with_bias, source.logits(images, features)


def kronecker_factors(chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
    """U, a, V and g, from chunks of `[N, D]` features and `[N, K]` logits."""
    of_features: Any = 0
    of_classes: Any = 0
    count = 0
    for features, logits in chunks:
        features, probs = features.astype(float), special.softmax(logits.astype(float), axis=1)
        of_features += features.T @ features
        of_classes += np.diag(probs.sum(axis=0)) - probs.T @ probs
        count += len(features)
    (a, u), (g, v) = np.linalg.eigh(of_features), np.linalg.eigh(of_classes / count)
    return {
        "feature_vectors": u,
        "feature_values": a.clip(min=0),
        "class_vectors": v,
        "class_values": g.clip(min=0),
    }


def variances(factors: State, precision: Any, features: Any) -> Any:
    """The `[N, K]` variances of the logits. It takes NumPy or JAX arrays."""
    curvature = factors["feature_values"][:, None] * factors["class_values"][None]
    weights = (1 / (curvature + precision)) @ factors["class_vectors"].T ** 2
    return (features @ factors["feature_vectors"]) ** 2 @ weights


def probit_logits(factors: State, precision: Any, features: Any, logits: Any) -> Any:
    return logits / namespace(logits).sqrt(1 + np.pi / 8 * variances(factors, precision, features))


def best_precision(
    factors: State, features: np.ndarray, logits: np.ndarray, labels: np.ndarray
) -> float:
    def nll(precision: float) -> float:
        log_probs = special.log_softmax(probit_logits(factors, precision, features, logits), axis=1)
        return -log_probs[np.arange(len(labels)), labels].mean()

    return min(PRIOR_PRECISIONS, key=nll)
