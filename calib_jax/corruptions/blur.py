"""Blur corruptions. Their constants are lengths in pixels, for a 32-pixel image."""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from scipy import ndimage, signal


def scale_of(x: np.ndarray) -> float:
    """Returns the factor by which lengths grow for images larger than 32 pixels."""
    return max(min(x.shape[1:3]) / 32, 1)


def defocus(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    scale = scale_of(x)
    padding = math.ceil(radius * scale) + round(scale)
    rows, columns = np.ogrid[-padding : padding + 1, -padding : padding + 1]
    disk = (np.hypot(rows, columns) <= radius * scale).astype(np.float32)
    kernel = ndimage.gaussian_filter(disk, sigma * scale, radius=round(scale), mode="constant")
    kernel = (kernel / kernel.sum())[None, :, :, None]
    return signal.fftconvolve(_padded(x, padding, "reflect"), kernel, "valid", axes=(1, 2))


def glass(x: np.ndarray, rng: Generator, sigma: float, passes: float) -> np.ndarray:
    scale = scale_of(x)
    smooth = functools.partial(
        ndimage.gaussian_filter, sigma=sigma * scale, axes=(1, 2), mode="nearest"
    )
    x, shift = smooth(x), round(scale)
    image, rows, columns = np.ogrid[: len(x), : x.shape[1], : x.shape[2]]
    inside = (rows > shift) & (columns > shift)
    for _ in range(int(passes)):
        up, left = rng.integers(shift + 1, size=(2, *x.shape[:3])) * inside
        x = x[image, rows - up, columns - left]
    return smooth(x)


def motion(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    return streak(x, rng.uniform(-45, 45, len(x)), radius, sigma)


def streak(x: np.ndarray, degrees: np.ndarray, radius: float, sigma: float) -> np.ndarray:
    """Blurs each image along its own angle with a one-sided Gaussian, like ImageMagick."""
    scale = scale_of(x)
    padding = math.ceil(min(2 * radius, 4 * sigma) * scale)
    weights = np.exp(-0.5 * (np.arange(padding + 1) / (sigma * scale)) ** 2)
    windows = sliding_window_view(_padded(x, padding, "edge"), x.shape[1:3], axis=(1, 2))
    direction = np.stack([np.sin(np.deg2rad(degrees)), np.cos(np.deg2rad(degrees))])
    total = np.zeros_like(x)
    for distance, weight in enumerate((weights / weights.sum()).tolist()):
        rows, columns = padding + np.rint(distance * direction).astype(int)
        total += weight * np.moveaxis(windows[np.arange(len(x)), rows, columns], 1, -1)
    return total


def zoom(x: np.ndarray, rng: Generator, max_factor: float) -> np.ndarray:
    factors = np.linspace(1, max_factor, round(100 * (max_factor - 1)) + 1)
    return (x + sum(zoomed(x, factor) for factor in factors)) / (len(factors) + 1)


def zoomed(x: np.ndarray, factor: float) -> np.ndarray:
    """Enlarges the centre of each image by `factor`, bilinearly, keeping the image's size."""
    rows, columns = (_zoom_matrix(size, factor) for size in x.shape[1:3])
    return np.moveaxis(rows @ np.ascontiguousarray(np.moveaxis(x, -1, 1)) @ columns.T, 1, -1)


@functools.cache
def _zoom_matrix(size: int, factor: float) -> np.ndarray:
    kept = math.ceil(size / factor)
    centre = np.eye(size, dtype=np.float32)[(size - kept) // 2 :][:kept]
    enlarged = ndimage.zoom(centre, (factor, 1), order=1, mode="nearest")
    return enlarged[(len(enlarged) - size) // 2 :][:size]


def _padded(x: np.ndarray, padding: int, mode: str) -> np.ndarray:
    return np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)], mode)  # type: ignore[call-overload]
