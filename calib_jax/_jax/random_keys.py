"""Random keys from (seed, step, purpose), so that no draw depends on the draws before it."""

import zlib

import jax
from jax.typing import ArrayLike


def step_key(seed: ArrayLike, step: ArrayLike, purpose: str) -> jax.Array:
    return subkey(jax.random.fold_in(jax.random.key(seed), step), purpose)


def subkey(key: jax.Array, purpose: str) -> jax.Array:
    return jax.random.fold_in(key, zlib.crc32(purpose.encode()))


def device_key(
    key: jax.Array, axis_name: str | None, part: ArrayLike = 0, num_parts: int = 1
) -> jax.Array:
    """A key for each device along the axis. A part of a device's share counts as a device."""
    device = 0 if axis_name is None else jax.lax.axis_index(axis_name)
    return jax.random.fold_in(key, device * num_parts + part)
