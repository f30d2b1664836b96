"""The crop and flip of the CIFAR recipes, for images of any dtype."""

import jax
import jax.numpy as jnp

from calib_jax._jax.image_checks import require_channels_last


def random_crop(key: jax.Array, images: jax.Array, padding: int) -> jax.Array:
    """Pads the images with zeros, then crops each at a random position to its original size.

    Args:
      key: a random key.
      images: `[B, H, W, C]` images of any dtype.
      padding: the number of pixels to add on each side.

    Returns:
      The cropped images, with the shape and dtype of `images`.
    """
    require_channels_last(images)
    padded = jnp.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * padding + 1)

    def cut(image: jax.Array, corner: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(image, (corner[0], corner[1], 0), images.shape[1:])

    return jax.vmap(cut)(padded, corners)


def random_flip(key: jax.Array, images: jax.Array) -> jax.Array:
    """Flips each image horizontally with probability 1/2.

    Args:
      key: a random key.
      images: `[B, H, W, C]` images of any dtype.

    Returns:
      The images, with the shape and dtype of `images`.
    """
    require_channels_last(images)
    flipped = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
    return jnp.where(flipped, images[:, :, ::-1], images)
