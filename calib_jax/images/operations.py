"""AugMix's and RandAugment's operations on one `[H, W, C]` uint8 image, as Pillow does them.

A `level` runs from 0 to 10. Its sign is the direction of a geometric operation, and the others
ignore it.
"""

import jax
import jax.numpy as jnp

OPERATIONS = (
    "autocontrast",
    "equalize",
    "posterize",
    "solarize",
    "rotate",
    "shear_x",
    "shear_y",
    "translate_x",
    "translate_y",
    "color",  # RandAugment only
)
_FIRST_WARP, _COLOR = OPERATIONS.index("rotate"), OPERATIONS.index("color")


def apply_operation(
    image: jax.Array, operation: jax.Array, level: jax.Array, *, use_scatter: bool = True
) -> jax.Array:
    """Applies `OPERATIONS[operation]`. A scatter is fast on a CPU, but serial on a TPU."""
    # The geometric operations share a branch, because under vmap every branch runs.
    branches = [
        lambda: autocontrast(image),
        lambda: equalize(image, use_scatter),
        lambda: drop_bits(image, jnp.minimum(4 + jnp.floor(0.4 * abs(level)), 7)),
        lambda: solarize(image, abs(level)),
        lambda: warp(image, affine_maps(level, *image.shape[:2])[operation - _FIRST_WARP]),
        lambda: blend(grey(image), image, 0.1 + 0.18 * abs(level)),
    ]
    return jax.lax.switch(jnp.minimum(operation, _FIRST_WARP) + (operation == _COLOR), branches)


def autocontrast(image: jax.Array) -> jax.Array:
    low, high = image.min(axis=(0, 1), keepdims=True), image.max(axis=(0, 1), keepdims=True)
    # Adding 0.5 keeps an exact quotient from landing just below its integer and being truncated.
    stretched = ((image - low).astype(jnp.float32) * 255 + 0.5) / jnp.maximum(high - low, 1)
    return jnp.where(high > low, stretched.astype(jnp.uint8), image)


def _histograms(image: jax.Array) -> jax.Array:
    """Counts each channel's 256 values as a product of one-hot codes of their two hex digits."""
    pixels = image.reshape(-1, image.shape[-1])
    high, low = (jax.nn.one_hot(x, 16, dtype=jnp.bfloat16) for x in (pixels >> 4, pixels & 15))
    counts = jnp.einsum("pch,pcl->chl", high, low, preferred_element_type=jnp.float32)
    return counts.reshape(-1, 256).astype(jnp.int32)


def equalize(image: jax.Array, use_scatter: bool) -> jax.Array:
    height, width, channels = image.shape
    slots = image.astype(jnp.int32) + 256 * jnp.arange(channels).reshape(1, 1, -1)
    if use_scatter:
        counts = jnp.zeros(channels * 256, jnp.int32).at[slots].add(1).reshape(channels, 256)
    else:
        counts = _histograms(image)
    brightest = counts[jnp.arange(channels), image.max(axis=(0, 1))]
    step = ((height * width - brightest) // 255)[:, None]
    darker = jnp.cumsum(counts, axis=1) - counts
    spread = jnp.minimum((darker + step // 2) // jnp.maximum(step, 1), 255)
    table = jnp.where(step > 0, spread, jnp.arange(256)[None])
    return table.astype(jnp.uint8).ravel()[slots]


def drop_bits(image: jax.Array, count: jax.Array) -> jax.Array:
    return image >> count.astype(jnp.uint8) << count.astype(jnp.uint8)


def solarize(image: jax.Array, level: jax.Array) -> jax.Array:
    return jnp.where(image < 256 - jnp.floor(25.6 * level), image, 255 - image)


def grey(image: jax.Array) -> jax.Array:
    """ITU-R 601 luma, in 16-bit fixed point. An image that isn't RGB keeps its values."""
    if image.shape[-1] != 3:
        return image.astype(jnp.float32)
    luma = (image.astype(jnp.int32) * jnp.array([[[19595, 38470, 7471]]])).sum(-1, keepdims=True)
    return ((luma + 0x8000) >> 16).astype(jnp.float32)


def blend(other: jax.Array, image: jax.Array, factor: jax.Array) -> jax.Array:
    """A factor of 1 gives the image, 0 gives `other`, and above 1 it moves away from `other`."""
    return jnp.clip(other + factor * (image - other), 0, 255).astype(jnp.uint8)


def affine_maps(level: jax.Array, height: int, width: int) -> jax.Array:
    """Returns the coefficients (a, b, c, d, e, f) of each geometric operation, as `[5, 6]`.

    The output pixel at (x, y) is read from (ax + by + c, dx + ey + f) in the input.
    """
    angle = jnp.deg2rad(jnp.trunc(3 * level))
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    x, y = width / 2, height / 2
    shear = 0.03 * level
    return jnp.array(
        [
            [cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y],
            [1, shear, 0, 0, 1, 0],
            [1, 0, 0, shear, 1, 0],
            [1, 0, jnp.trunc(level * width / 30), 0, 1, 0],
            [1, 0, 0, 0, 1, jnp.trunc(level * height / 30)],
        ]
    )


def warp(image: jax.Array, affine: jax.Array) -> jax.Array:
    """Applies an affine map, sampling bilinearly at pixel centres and filling with black."""
    height, width, channels = image.shape
    rows, columns = jnp.indices((height, width), jnp.float32) + 0.5
    x = affine[0] * columns + affine[1] * rows + affine[2]
    y = affine[3] * columns + affine[4] * rows + affine[5]
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    left, top = jnp.floor(x - 0.5), jnp.floor(y - 0.5)
    pixels = image.reshape(-1, channels)

    def pixel_at(row: jax.Array, column: jax.Array) -> jax.Array:
        index = jnp.clip(row, 0, height - 1).astype(jnp.int32) * width
        index += jnp.clip(column, 0, width - 1).astype(jnp.int32)
        return pixels.at[index].get(mode="promise_in_bounds").astype(jnp.float32)

    def lerp(start: jax.Array, end: jax.Array, fraction: jax.Array) -> jax.Array:
        return start + (end - start) * fraction[..., None]

    upper = lerp(pixel_at(top, left), pixel_at(top, left + 1), x - 0.5 - left)
    lower = lerp(pixel_at(top + 1, left), pixel_at(top + 1, left + 1), x - 0.5 - left)
    return jnp.where(inside[..., None], lerp(upper, lower, y - 0.5 - top), 0).astype(jnp.uint8)
