"""SmoothECE (Błasiok and Nakkiran, 2023), on a fine grid."""

import numpy as np

from calib_jax.metrics.arrays import Array, namespace, ratio, segment_sum, widen

_GRID = 4096  # intervals over [0, 1]
_BISECTIONS = 22


def smooth_ece(confidence: Array, correct: Array, mask: Array) -> Array:
    """The smoothed error falls as the bandwidth grows, so bisect for where the two are equal."""
    xp = namespace(confidence)
    nodes, masses = spread_on_grid(confidence, xp.where(mask, widen(confidence) - correct, 0))
    gaps = ratio(segment_sum(masses.ravel(), nodes.ravel(), _GRID + 1), mask.sum())
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        too_narrow = abs(smoothed(gaps, middle)).sum() > middle
        low, high = xp.where(too_narrow, middle, low), xp.where(too_narrow, high, middle)
    return abs(smoothed(gaps, high)).sum()


def spread_on_grid(confidence: Array, mass: Array, grid: int = _GRID) -> tuple[Array, Array]:
    """Splits each row's mass between the two nearest nodes. Both results are `[2, N]`."""
    xp = namespace(confidence)
    position = xp.clip(widen(confidence), 0, 1) * grid
    left = xp.minimum(position.astype(int), grid - 1)
    share = position - left
    return xp.stack([left, left + 1]), xp.stack([mass * (1 - share), mass * share])


def smoothed(masses: Array, bandwidth: Array) -> Array:
    """The masses on the last axis after a Gaussian blur that reflects at 0 and 1."""
    xp = namespace(masses, bandwidth)
    grid, rank = masses.shape[-1] - 1, (1,) * (masses.ndim - 1) + (-1,)
    # Mirrored onto a circle, where each end node is its own mirror image.
    images = np.r_[2.0, np.ones(grid - 1), 2.0].reshape(rank)
    circle = xp.concatenate([masses * images, masses[..., -2:0:-1]], axis=-1)
    damping = xp.exp(-0.5 * (np.pi * np.arange(grid + 1).reshape(rank) * bandwidth) ** 2)
    return xp.fft.irfft(xp.fft.rfft(circle) * damping)[..., : grid + 1] / images
