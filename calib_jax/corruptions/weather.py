"""Weather corruptions: snow, fog and brightness."""

import numpy as np
from numpy.random import Generator

from calib_jax.corruptions import blur

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def snow(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    deviation: float,
    zoom: float,
    threshold: float,
    radius: float,
    sigma: float,
    image_weight: float,
) -> np.ndarray:
    layer = mean + deviation * rng.standard_normal((*x.shape[:3], 1), np.float32)
    layer = blur.zoomed(layer, zoom * blur.scale_of(x))
    layer = np.where(layer < threshold, 0, np.minimum(layer, 1))
    layer = blur.streak(layer, rng.uniform(-135, -45, len(x)), radius, sigma)
    grey = (x @ _LUMA if x.shape[-1] == 3 else x.mean(axis=-1))[..., None]
    whitened = image_weight * x + (1 - image_weight) * np.maximum(x, 1.5 * grey + 0.5)
    return whitened + layer + layer[:, ::-1, ::-1]


def fog(x: np.ndarray, rng: Generator, strength: float, decay: float) -> np.ndarray:
    count, height, width, _ = x.shape
    side = 1 << (max(height, width) - 1).bit_length()
    clouds = _diamond_square(rng, count, side, decay)[:, :height, :width, None]
    peak = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + strength * clouds) * peak / (peak + strength)


def brightness(x: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    """Adds `amount` to the value channel of HSV, which scales the RGB channels together."""
    value = x.max(axis=-1, keepdims=True)
    hue = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return hue * np.minimum(value + amount, 1)


def _diamond_square(rng: Generator, count: int, side: int, decay: float) -> np.ndarray:
    """Generates periodic fractal height maps in [0, 1]. Each iteration doubles the grid's side."""
    grid, roughness = np.zeros((count, 1, 1), np.float32), 1.0

    def jittered(sum_of_neighbours: np.ndarray) -> np.ndarray:
        return sum_of_neighbours / 4 + roughness * (
            2 * rng.random(sum_of_neighbours.shape, np.float32) - 1
        )

    while grid.shape[1] < side:
        below, right = grid + np.roll(grid, -1, 1), grid + np.roll(grid, -1, 2)
        centres = jittered(below + np.roll(below, -1, 2))
        finer = np.empty((count, 2 * grid.shape[1], 2 * grid.shape[1]), np.float32)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = grid, centres
        finer[:, ::2, 1::2] = jittered(right + centres + np.roll(centres, 1, 1))
        finer[:, 1::2, ::2] = jittered(below + centres + np.roll(centres, 1, 2))
        grid, roughness = finer, roughness / decay**2  # squared, as in the published sets
    grid -= grid.min(axis=(1, 2), keepdims=True)
    return grid / grid.max(axis=(1, 2), keepdims=True)
