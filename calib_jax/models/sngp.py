"""SNGP (Liu et al., 2020): convolutions of bounded norm, and a Gaussian process as the head."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from scipy import special

from calib_jax._utils import checks
from calib_jax.models.family import Family, FinalPass
from calib_jax.models.forward_pass import Variables

_POSTERIOR, _SINGULAR_VECTORS = "posterior", "singular_vectors"  # collections of variables
_CANDIDATE_FACTORS = np.append(0, np.logspace(-3, 3, 49))


@dataclasses.dataclass(frozen=True)
class Sngp(Family):
    """It predicts `softmax(z / sqrt(1 + mean_field_factor * variance))` from the head's logits z.

    Attributes:
      norm_bound: the largest spectral norm that a convolution may have, as a linear operator.
      num_features: the number of random Fourier features.
      feature_scale: the deviation of the random weights, which is the kernel's inverse width.
      mean_field_factor: None fits it for the lowest NLL on validation.
    """

    undecayed = ("beta",)
    uncertainties = ("variance",)

    norm_bound: float = 6.0
    num_features: int = 1024
    feature_scale: float = 0.05
    mean_field_factor: float | None = None

    def __post_init__(self) -> None:
        checks.number("norm_bound", self.norm_bound, above=0)
        checks.integer("num_features", self.num_features, at_least=1, at_most=16_384)
        checks.number("feature_scale", self.feature_scale, above=0)
        if self.mean_field_factor is not None:
            checks.number("mean_field_factor", self.mean_field_factor, at_least=0)

    @property
    def needs_validation(self) -> bool:
        return self.mean_field_factor is None

    def conv(self, layer: nn.Conv, x: jax.Array) -> jax.Array:
        output = layer(x)
        if layer.is_mutable_collection("params"):  # only when initialising, and in `constrain`
            _bound_norm(layer, x.shape[1:], self.norm_bound)
        return output

    def head(
        self, dense: Callable[..., nn.Dense], x: jax.Array, num_classes: int, train: bool
    ) -> jax.Array:
        return GaussianProcess(self, num_classes)(x, train)

    def constrain(self, model: nn.Module, variables: Variables, inputs: jax.Array) -> Variables:
        # The compiler drops the forward pass, which only visits each layer with its input's shape.
        _, bounded = model.apply(
            variables, inputs[:1], train=False, mutable=["params", _SINGULAR_VECTORS]
        )
        return {**variables, **bounded}

    def finish(self, variables: Variables, data: FinalPass) -> Variables:
        precision = np.eye(self.num_features)
        for features in data.record(variables, "random_features", "train"):
            precision += features.T.astype(np.float64) @ features.astype(np.float64)
        # A sum of squares can't round below zero, as a quadratic form in the covariance could.
        whitening = np.linalg.inv(np.linalg.cholesky(precision)).T
        variables = _with_posterior(variables, whitening=whitening)
        factor = self.mean_field_factor
        if factor is None:
            logits, variance = (
                np.concatenate([*data.record(variables, name, "validation")]).astype(np.float64)
                for name in ("mean_logits", "variance")
            )
            factor = _best_factor(logits, variance, data.labels("validation"))
        return {_POSTERIOR: _with_posterior(variables, mean_field_factor=factor)[_POSTERIOR]}


class GaussianProcess(nn.Module):
    """A linear layer on fixed random features. Its variance is 0 until `Sngp.finish` has run."""

    family: Sngp
    num_classes: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        width = self.family.num_features

        def fixed(collection: str, name: str, make: Callable[[], jax.Array]) -> jax.Array:
            return self.variable(collection, name, make).value

        def draw_weights() -> jax.Array:
            key = self.make_rng("params")
            return self.family.feature_scale * orthogonal_features(key, x.shape[-1], width)

        def draw_phases() -> jax.Array:
            return jax.random.uniform(self.make_rng("params"), (1, width), maxval=2 * jnp.pi)

        angles = x @ fixed("constants", "weights", draw_weights)
        features = jnp.cos(angles + fixed("constants", "phases", draw_phases))
        beta = self.param("beta", nn.initializers.glorot_uniform(), (width, self.num_classes))
        logits = features @ beta
        if train:
            return logits
        whitening = fixed(_POSTERIOR, "whitening", lambda: jnp.zeros((width, width)))
        factor = fixed(_POSTERIOR, "mean_field_factor", lambda: jnp.zeros(()))
        variance = jnp.square(features @ whitening).sum(axis=-1)
        recorded = {"random_features": features, "mean_logits": logits, "variance": variance}
        for name, value in recorded.items():
            self.sow("intermediates", name, value)
        return logits / jnp.sqrt(1 + factor * variance)[:, None]


def orthogonal_features(key: jax.Array, size: int, width: int) -> jax.Array:
    """`[size, width]` standard normal columns, made orthogonal in blocks of `size`."""
    *keys, length_key = jax.random.split(key, -(-width // size) + 1)
    blocks = [jax.random.orthogonal(key, size, m=min(size, width)) for key in keys]
    lengths = jnp.sqrt(jax.random.chisquare(length_key, size, (1, width)))
    return jnp.concatenate(blocks, axis=1)[:, :width] * lengths


def _bound_norm(layer: nn.Conv, input_shape: tuple[int, ...], bound: float) -> None:
    """Takes one step of power iteration, and scales the stored kernel down if need be."""
    kernel: jax.Array = layer.get_variable("params", "kernel")
    unbound = layer.clone(parent=None, name=None, dtype=kernel.dtype)

    def convolve(x: jax.Array) -> Any:
        return unbound.apply({"params": {"kernel": kernel}}, x)

    if layer.is_initializing():
        right = jax.random.normal(layer.make_rng("params"), (1, *input_shape))
    else:
        right = layer.get_variable(_SINGULAR_VECTORS, "input")
    left, transposed = jax.vjp(convolve, right)
    (right,) = transposed(_unit(left))
    norm = jnp.linalg.norm(right)
    layer.put_variable(_SINGULAR_VECTORS, "input", _unit(right))
    layer.put_variable("params", "kernel", kernel * jnp.minimum(1, bound / norm))


def _unit(x: jax.Array) -> jax.Array:
    return x / jnp.maximum(jnp.linalg.norm(x), 1e-12)


def _with_posterior(variables: Variables, **values: np.ndarray | float) -> Variables:
    posterior = traverse_util.path_aware_map(
        lambda path, old: np.asarray(values[path[-1]], old.dtype) if path[-1] in values else old,
        variables[_POSTERIOR],
    )
    return {**variables, _POSTERIOR: posterior}


def _best_factor(logits: np.ndarray, variance: np.ndarray, labels: np.ndarray) -> float:
    def nll(factor: float) -> float:
        log_probs = special.log_softmax(logits / np.sqrt(1 + factor * variance)[:, None], axis=1)
        return -log_probs[np.arange(len(labels)), labels].mean()

    return float(min(_CANDIDATE_FACTORS, key=nll))
