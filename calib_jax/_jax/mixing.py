"""Pairs and mixes examples, for mixup and MIT."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def mix(a: ArrayLike, b: ArrayLike, weight: ArrayLike) -> jax.Array:
    """Computes `weight * a + (1 - weight) * b`. The weight is a scalar, or one for each example."""
    weight = per_example(weight, a)
    return weight * a + (1 - weight) * b


def per_example(value: ArrayLike, like: ArrayLike) -> jax.Array:
    """Reshapes a scalar or `[B]` value to broadcast against the `[B, ...]` array `like`."""
    value = jnp.asarray(value)
    return value.reshape(value.shape + (1,) * (jnp.ndim(like) - value.ndim))


def random_partners(key: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns `[B]` partner indices that permute the unmasked rows. Padding is never a partner."""
    real_first = jnp.argsort(jnp.where(mask, jax.random.uniform(key, mask.shape), 2))
    return real_first[jnp.cumsum(mask) - 1]
