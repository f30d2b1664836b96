"""Digital corruptions: contrast, elastic distortion, pixelation and JPEG compression."""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from calib_jax.corruptions import blur
from calib_jax.images.pixels import to_pixels, with_pillow


def contrast(x: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    mean = x.mean(axis=(1, 2), keepdims=True)
    return mean + factor * (x - mean)


def elastic(
    x: np.ndarray, rng: Generator, amplitude: float, sigma: float, jitter: float
) -> np.ndarray:
    """Applies a random affine map, then a smooth random displacement.

    The constants are fractions of the image's shorter side.
    """
    count, height, width, _ = x.shape
    side, grid = min(height, width), np.indices((height, width), np.float32)
    anchors = np.array([height, width]) // 2 + side // 3 * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = anchors + rng.uniform(-jitter * side, jitter * side, (count, 3, 2))
    inverse_affine = np.linalg.solve(np.dstack([moved, np.ones((count, 3))]), anchors[None])
    homogeneous = np.stack([*grid, np.ones((height, width))])
    x = _interpolate(x, np.einsum("nkd,khw->ndhw", inverse_affine, homogeneous), "mirror")
    if not amplitude:
        return x
    field = rng.uniform(-1, 1, (count, 2, height, width))
    field = ndimage.gaussian_filter(field, sigma * side, axes=(2, 3), truncate=3)
    return _interpolate(x, grid + amplitude * side * field, "reflect")


def pixelate(x: np.ndarray, rng: Generator, fraction: float) -> np.ndarray:
    size, box = (x.shape[2], x.shape[1]), Image.Resampling.BOX
    width, height = (int(length * fraction / blur.scale_of(x)) for length in size)
    return _map_with_pillow(x, lambda image: image.resize((width, height), box).resize(size, box))


def jpeg(x: np.ndarray, rng: Generator, quality: int) -> np.ndarray:
    def compressed(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file)

    return _map_with_pillow(x, compressed)


def _map_with_pillow(x: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    return np.stack([with_pillow(image, change) for image in to_pixels(x)]) / np.float32(255)


def _interpolate(x: np.ndarray, coordinates: np.ndarray, mode: str) -> np.ndarray:
    """Samples each image bilinearly at its own `[2, H, W]` coordinates."""
    result = np.empty_like(x)
    for n, channel in np.ndindex(len(x), x.shape[-1]):
        plane = x[n, ..., channel]
        result[n, ..., channel] = ndimage.map_coordinates(plane, coordinates[n], order=1, mode=mode)
    return result
