"""Random draws that depend only on a seed and on a row's ID or values, not on its position."""

from typing import Any

import numpy as np

from calib_jax.errors import InputError


def hash_ids(ids: Any, size: int) -> np.ndarray | None:
    if ids is None:
        return None
    import pandas as pd

    if np.shape(ids) != (size,):
        raise InputError(f"ids must have shape ({size},), one for each row, got {np.shape(ids)}.")
    return pd.util.hash_array(np.asarray(ids).astype(str).astype(object))


def hash_values(probs: np.ndarray) -> np.ndarray:
    multipliers = _scrambled(np.arange(1, probs.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return probs.astype(np.float32).view(np.uint32) @ multipliers


def uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """A `[N, 1]` number in (0, 1] for each key."""
    bits = _scrambled(_scrambled(keys) + np.uint64(seed)) >> np.uint64(11)
    return (bits[:, None] + 1.0) / 2.0**53


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's mixing function."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))
