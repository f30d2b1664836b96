"""TrivialAugment's operations on one `[H, W, C]` uint8 image, as Pillow does them.

A `strength` runs from -1 to 1, and 0 changes nothing. Solarize and posterize ignore its sign.
"""

import functools

import jax
import jax.numpy as jnp

from calib_jax._jax import platforms
from calib_jax._jax.image_checks import check_unit_range, require_channels_last
from calib_jax.images import operations as narrow
from calib_jax.images.pixels import to_eight_bits

# The last three are also among the test corruptions.
WIDE_OPERATIONS = ("identity", *narrow.OPERATIONS, "contrast", "brightness", "sharpness")
_FIRST_WARP, _FIRST_BLEND = WIDE_OPERATIONS.index("rotate"), WIDE_OPERATIONS.index("color")
# The levels of `affine_maps` that give 135 degrees, a shear of 0.99 and a whole side.
_WARP_LEVELS = (45, 33, 33, 30, 30)


def apply_wide(images: jax.Array, operations: jax.Array, strengths: jax.Array) -> jax.Array:
    """Applies `WIDE_OPERATIONS[operations[i]]` to image i of a batch of floats in [0, 1]."""
    require_channels_last(images)
    in_range = check_unit_range(images)
    pixels = platforms.choose(
        to_eight_bits(images),
        operations,
        strengths,
        cpu=lambda *batch: jax.lax.map(lambda one: _apply(True, *one), batch),
        accelerator=jax.vmap(functools.partial(_apply, False)),
    )
    return (jnp.where(in_range, pixels.astype(jnp.float32), jnp.nan) / 255).astype(images.dtype)


def _apply(
    use_scatter: bool, image: jax.Array, operation: jax.Array, strength: jax.Array
) -> jax.Array:
    def warp() -> jax.Array:
        kind = jnp.clip(operation - _FIRST_WARP, 0, len(_WARP_LEVELS) - 1)
        level = jnp.array(_WARP_LEVELS)[kind] * strength
        return narrow.warp(image, narrow.affine_maps(level, *image.shape[:2])[kind])

    def blend(other: jax.Array) -> jax.Array:
        return narrow.blend(other, image, 1 + 0.99 * strength)

    branches = [
        lambda: image,
        lambda: narrow.autocontrast(image),
        lambda: narrow.equalize(image, use_scatter),
        lambda: narrow.drop_bits(image, jnp.round(6 * abs(strength))),
        lambda: narrow.solarize(image, 10 * abs(strength)),
        warp,
        lambda: blend(narrow.grey(image)),
        lambda: blend(jnp.floor(narrow.grey(image).mean() + 0.5)),
        lambda: blend(jnp.zeros(())),
        lambda: blend(_smoothed(image)),
    ]
    beyond_warps = jnp.maximum(operation - _FIRST_BLEND + 1, 0)
    return jax.lax.switch(jnp.minimum(operation, _FIRST_WARP) + beyond_warps, branches)


def _smoothed(image: jax.Array) -> jax.Array:
    """Pillow's SMOOTH filter: a 3x3 mean with 5 times the weight at its centre, inside a border."""
    values, (height, width, _) = image.astype(jnp.float32), image.shape
    if min(height, width) < 3:
        return values
    around = sum(values[y : height - 2 + y, x : width - 2 + x] for y in range(3) for x in range(3))
    return values.at[1:-1, 1:-1].set(jnp.floor((around + 4 * values[1:-1, 1:-1]) / 13 + 0.5))
