"""Applies a different chain of operations to each image of a batch."""

import jax
import jax.numpy as jnp

from calib_jax._jax import platforms
from calib_jax._jax.image_checks import check_unit_range, require_channels_last
from calib_jax.images.operations import apply_operation
from calib_jax.images.pixels import to_eight_bits


def apply_chains(
    images: jax.Array, operations: jax.Array, levels: jax.Array, depths: jax.Array
) -> jax.Array:
    """Applies a different sequence of operations to each image, in 8 bits as Pillow does.

    Args:
      images: `[B, H, W, C]` floats in [0, 1].
      operations: `[B, D]` indices into `OPERATIONS`.
      levels: `[B, D]` strengths from -10 to 10. The sign is the direction of a geometric operation,
        and the other operations ignore it.
      depths: `[B]` integers from 0 to D. Image i gets the first `depths[i]` of its operations.

    Returns:
      The transformed images, with the shape and dtype of `images`.

    Raises:
      InputError: if an image is outside [0, 1]. Under `jit`, that image becomes NaN instead.
    """
    require_channels_last(images)
    in_range = check_unit_range(images)
    pixels = platforms.choose(
        to_eight_bits(images), operations, levels, depths, cpu=one_by_one, accelerator=all_at_once
    )
    # The division comes last: XLA fuses it with what follows, and results depend on that rounding.
    return (jnp.where(in_range, pixels.astype(jnp.float32), jnp.nan) / 255).astype(images.dtype)


def _chain(
    image: jax.Array, operations: jax.Array, levels: jax.Array, depth: jax.Array
) -> jax.Array:
    return jax.lax.fori_loop(
        0, depth, lambda i, image: apply_operation(image, operations[i], levels[i]), image
    )


def one_by_one(*arguments: jax.Array) -> jax.Array:
    """Transforms the images in a loop. On a CPU this beats `vmap`, which runs every branch."""
    return jax.lax.map(lambda example: _chain(*example), arguments)


@jax.vmap
def all_at_once(
    image: jax.Array, operations: jax.Array, levels: jax.Array, depth: jax.Array
) -> jax.Array:
    """Transforms all images together, unrolled so that no loop condition goes back to the host."""
    for i, (operation, level) in enumerate(zip(operations, levels, strict=True)):
        changed = apply_operation(image, operation, level, use_scatter=False)
        image = jnp.where(i < depth, changed, image)
    return image
