"""Rectangles within images, for CutMix and cutout."""

import jax
import jax.numpy as jnp


def random_boxes(
    key: jax.Array, sides: jax.Array, height: int, width: int, *, inside: bool = False
) -> jax.Array:
    """Draws `[B, H, W, 1]` boolean masks of boxes whose `[B]` sides are fractions of the image's.

    A box is centred on a uniformly random pixel, and clipped, unless it must lie wholly `inside`.
    """

    def span(key: jax.Array, size: int) -> jax.Array:
        length, draw = jnp.round(sides * size), jax.random.uniform(key, sides.shape)
        start = jnp.floor(draw * (size - length + 1) if inside else draw * size - length // 2)
        offsets = jnp.arange(size)[None] - start[:, None]
        return (offsets >= 0) & (offsets < length[:, None])

    row_key, column_key = jax.random.split(key)
    return span(row_key, height)[:, :, None, None] & span(column_key, width)[:, None, :, None]
