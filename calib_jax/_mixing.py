"""Pairing and mixing examples, for mixup and MIT alike."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def mix(a: ArrayLike, b: ArrayLike, weight: ArrayLike) -> jax.Array:
    """`weight * a + (1 - weight) * b`, with one weight or one per example."""
    weight = per_example(weight, a)
    return weight * a + (1 - weight) * b


def per_example(value: ArrayLike, like: ArrayLike) -> jax.Array:
    """A scalar or `[B]` value, shaped to broadcast against a `[B, ...]` array."""
    value = jnp.asarray(value)
    return value.reshape(value.shape + (1,) * (jnp.ndim(like) - value.ndim))


def random_partners(key: jax.Array, mask: jax.Array) -> jax.Array:
    """A random permutation of the real rows. Padding is never a real row's partner."""
    real_first = jnp.argsort(jnp.where(mask, jax.random.uniform(key, mask.shape), 2))
    return real_first[jnp.cumsum(mask) - 1]
