"""Blurs. Their constants are in pixels of a 32-pixel image."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from scipy import ndimage, signal


def scale_of(x: np.ndarray) -> float:
    return max(min(x.shape[1:3]) / 32, 1)


def defocus(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    scale = scale_of(x)
    reach = math.ceil(radius * scale) + round(scale)
    down, across = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disk = (np.hypot(down, across) <= radius * scale).astype(np.float32)
    kernel = ndimage.gaussian_filter(disk, sigma * scale, radius=round(scale), mode="constant")
    kernel = (kernel / kernel.sum())[None, :, :, None]
    return signal.fftconvolve(_padded(x, reach, "reflect"), kernel, "valid", axes=(1, 2))


def glass(x: np.ndarray, rng: Generator, sigma: float, passes: float) -> np.ndarray:
    scale = scale_of(x)
    smooth = functools.partial(
        ndimage.gaussian_filter, sigma=sigma * scale, axes=(1, 2), mode="nearest"
    )
    x, shift = smooth(x), round(scale)
    image, down, across = np.ogrid[: len(x), : x.shape[1], : x.shape[2]]
    inside = (down > shift) & (across > shift)
    for _ in range(int(passes)):
        up, left = rng.integers(shift + 1, size=(2, *x.shape[:3])) * inside
        x = x[image, down - up, across - left]
    return smooth(x)


def motion(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    return streak(x, rng.uniform(-45, 45, len(x)), radius, sigma)


def streak(x: np.ndarray, degrees: np.ndarray, radius: float, sigma: float) -> np.ndarray:
    """A one-sided Gaussian along each image's own angle, as ImageMagick's motion blur is."""
    scale = scale_of(x)
    reach = math.ceil(min(2 * radius, 4 * sigma) * scale)
    weights = np.exp(-0.5 * (np.arange(reach + 1) / (sigma * scale)) ** 2)
    windows = sliding_window_view(_padded(x, reach, "edge"), x.shape[1:3], axis=(1, 2))
    direction = np.stack([np.sin(np.deg2rad(degrees)), np.cos(np.deg2rad(degrees))])
    total = np.zeros_like(x)
    for distance, weight in enumerate((weights / weights.sum()).tolist()):
        down, across = reach + np.rint(distance * direction).astype(int)
        total += weight * np.moveaxis(windows[np.arange(len(x)), down, across], 1, -1)
    return total


def zoom(x: np.ndarray, rng: Generator, most: float) -> np.ndarray:
    factors = np.linspace(1, most, round(100 * (most - 1)) + 1)
    return (x + sum(zoomed(x, factor) for factor in factors)) / (len(factors) + 1)


def zoomed(x: np.ndarray, factor: float) -> np.ndarray:
    """The centre, enlarged bilinearly to the same size."""
    down, across = (_zoom_matrix(size, factor) for size in x.shape[1:3])
    return np.moveaxis(down @ np.ascontiguousarray(np.moveaxis(x, -1, 1)) @ across.T, 1, -1)


@functools.cache
def _zoom_matrix(size: int, factor: float) -> np.ndarray:
    kept = math.ceil(size / factor)
    centre = np.eye(size, dtype=np.float32)[(size - kept) // 2 :][:kept]
    enlarged = ndimage.zoom(centre, (factor, 1), order=1, mode="nearest")
    return enlarged[(len(enlarged) - size) // 2 :][:size]


def _padded(x: np.ndarray, reach: int, mode: str) -> np.ndarray:
    return np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], mode)  # type: ignore[call-overload]
