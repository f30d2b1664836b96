"""Applies a different chain of operations to each image of a batch."""

import jax
import jax.numpy as jnp

from calib_jax.errors import InputError
from calib_jax.images.operations import apply_operation


def apply_chains(
    images: jax.Array, operations: jax.Array, levels: jax.Array, depths: jax.Array
) -> jax.Array:
    """Applies the first `depths[i]` of `operations[i]` to image i, in 8 bits as Pillow does.

    Args:
      images: `[B, H, W, C]` floats in [0, 1].
      operations: `[B, D]` indices into `OPERATIONS`.
      levels: `[B, D]` strengths up to 10. The sign is the direction of a geometric operation.
      depths: `[B]`, from 0 to D.
    """
    if images.ndim != 4 or not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(
            "Image operations take floats in [0, 1] of shape [batch, height, width, channels], "
            f"got {images.dtype} of shape {images.shape}."
        )
    pixels = jnp.round(jnp.clip(images.astype(jnp.float32), 0, 1) * 255).astype(jnp.uint8)
    pixels = jax.lax.platform_dependent(
        pixels, operations, levels, depths, cpu=one_by_one, default=all_at_once
    )
    return (pixels / 255).astype(images.dtype)


def _chain(
    image: jax.Array, operations: jax.Array, levels: jax.Array, depth: jax.Array
) -> jax.Array:
    return jax.lax.fori_loop(
        0, depth, lambda i, image: apply_operation(image, operations[i], levels[i]), image
    )


def one_by_one(*arguments: jax.Array) -> jax.Array:
    """The form for a CPU, which can skip the branches that an image doesn't take."""
    return jax.lax.map(lambda example: _chain(*example), arguments)


all_at_once = jax.vmap(_chain)
