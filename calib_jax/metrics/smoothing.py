"""SmoothECE (Błasiok and Nakkiran, 2023), on a fine grid."""

import numpy as np

from calib_jax.metrics.arrays import Array, namespace, ratio, segment_sum, widen

_GRID = 4096  # intervals over [0, 1]
_BISECTIONS = 22


def smooth_ece(confidence: Array, correct: Array, counts: Array) -> Array:
    """Bisects for the bandwidth that equals the smoothed error, which falls as bandwidth grows."""
    xp = namespace(confidence)
    nodes, masses = spread_on_grid(confidence, (widen(confidence) - correct) * counts)
    gaps = ratio(segment_sum(masses.ravel(), nodes.ravel(), _GRID + 1), counts.sum())
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        too_narrow = abs(smoothed(gaps, middle)).sum() > middle
        low, high = xp.where(too_narrow, middle, low), xp.where(too_narrow, high, middle)
    return abs(smoothed(gaps, high)).sum()


def spread_on_grid(confidence: Array, mass: Array, grid: int = _GRID) -> tuple[Array, Array]:
    """Splits each row's mass between its two nearest grid nodes. Returns `[2, N]` nodes, masses."""
    xp = namespace(confidence)
    position = xp.clip(widen(confidence), 0, 1) * grid
    left = xp.minimum(position.astype(int), grid - 1)
    fraction = position - left
    return xp.stack([left, left + 1]), xp.stack([mass * (1 - fraction), mass * fraction])


def smoothed(masses: Array, bandwidth: Array) -> Array:
    """Blurs the masses along the last axis with a Gaussian that is reflected at 0 and 1."""
    xp = namespace(masses, bandwidth)
    grid, broadcast_shape = masses.shape[-1] - 1, (1,) * (masses.ndim - 1) + (-1,)
    # Appending the mirror image makes the signal periodic, for the FFT. Each end node is its own
    # mirror image, so it counts twice.
    multiplicity = np.r_[2.0, np.ones(grid - 1), 2.0].reshape(broadcast_shape)
    circle = xp.concatenate([masses * multiplicity, masses[..., -2:0:-1]], axis=-1)
    damping = xp.exp(-0.5 * (np.pi * np.arange(grid + 1).reshape(broadcast_shape) * bandwidth) ** 2)
    return xp.fft.irfft(xp.fft.rfft(circle) * damping)[..., : grid + 1] / multiplicity
