"""Fourteen of the image corruptions of Hendrycks and Dietterich (2019), for any images.

The constants are those of CIFAR-10-C. Frost is left out, because it needs photographs. These
corruptions are seeded. The published sets were made without a seed, so they can't be reproduced
exactly.
"""

import zlib
from collections.abc import Callable
from concurrent import futures
from typing import Any

import numpy as np

from calib_jax._utils import checks
from calib_jax.corruptions import blur, digital, noise, weather
from calib_jax.errors import InputError

__all__ = ["TYPES", "corrupt"]

# Each function takes [N, H, W, C] floats, a random generator, and the constants of one severity.
_CORRUPTIONS: dict[str, tuple[Callable[..., np.ndarray], list[Any]]] = {
    "gaussian_noise": (noise.gaussian, [0.04, 0.06, 0.08, 0.09, 0.1]),
    "shot_noise": (noise.shot, [500, 250, 100, 75, 50]),
    "impulse_noise": (noise.impulse, [0.01, 0.02, 0.03, 0.05, 0.07]),
    "defocus_blur": (blur.defocus, [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)]),
    "glass_blur": (blur.glass, [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)]),
    "motion_blur": (blur.motion, [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)]),
    "zoom_blur": (blur.zoom, [1.06, 1.11, 1.15, 1.2, 1.25]),
    "snow": (
        weather.snow,
        [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
    ),
    "fog": (weather.fog, [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)]),
    "brightness": (weather.brightness, [0.05, 0.1, 0.15, 0.2, 0.3]),
    "contrast": (digital.contrast, [0.75, 0.5, 0.4, 0.3, 0.15]),
    "elastic_transform": (
        digital.elastic,
        [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)],
    ),
    "pixelate": (digital.pixelate, [0.95, 0.9, 0.85, 0.75, 0.65]),
    "jpeg_compression": (digital.jpeg, [80, 65, 58, 50, 40]),
}
TYPES = tuple(_CORRUPTIONS)
_PIXELS_PER_CHUNK = 2**17  # each chunk has its own random generator, and fits in the CPU cache


def corrupt(images: Any, name: str, severity: int, *, seed: int = 0) -> np.ndarray:
    """Applies a corruption to images.

    If the images' shorter side is above 32 pixels, the sizes of blurs, snowflakes and pixelation
    blocks grow in proportion.

    Args:
      images: `[N, H, W, C]` uint8 images of at least 4 x 4 pixels.
      name: the corruption, one of `TYPES`.
      severity: an integer from 1 (mild) to 5 (severe).
      seed: the seed of the random draws.

    Returns:
      The corrupted images, as `[N, H, W, C]` uint8.

    Example:
      >>> grey = np.full((1, 32, 32, 3), 100, np.uint8)
      >>> int(corrupt(grey, "brightness", 4).mean())
      151
    """
    checks.choice("corruption", name, TYPES)
    checks.integer("severity", severity, at_least=1, at_most=5)
    checks.integer("seed", seed, at_least=0)
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 4 or min(images.shape[1:3]) < 4:
        raise InputError(
            "Corruptions need uint8 images [N, H, W, C] of at least 4 x 4 pixels, got "
            f"{images.dtype} {images.shape}."
        )
    function, constants = _CORRUPTIONS[name]
    size = max(1, _PIXELS_PER_CHUNK // (images.shape[1] * images.shape[2]))

    def corrupt_chunk(start: int) -> np.ndarray:
        rng = np.random.default_rng([seed, zlib.crc32(name.encode()), severity, start])
        clean = images[start : start + size] / np.float32(255)
        changed = function(clean, rng, *np.atleast_1d(constants[severity - 1]).tolist())
        return np.clip(changed * 255, 0, 255).round().astype(np.uint8)

    with futures.ThreadPoolExecutor() as pool:
        return np.concatenate([images[:0], *pool.map(corrupt_chunk, range(0, len(images), size))])
