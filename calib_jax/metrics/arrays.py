"""Array operations that work on both concrete (NumPy) and traced (JAX) arrays."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # a NumPy or JAX array

# Sums are taken in chunks, because a long float32 running sum accumulates rounding error.
_CHUNK = 1024
_BLOCK_VALUES = 2**17  # small enough for a block and its temporaries to fit in the CPU cache
_MAX_CLASSES_TO_TRANSPOSE = 32


def is_traced(*arrays: Array) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def namespace(*arrays: Array) -> Any:
    """Returns `jax.numpy` if any of the arrays is a JAX array, and `numpy` otherwise."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def widen(array: Array) -> Array:
    """Casts a NumPy array to float64, and a JAX array to at least float32."""
    if isinstance(array, jax.Array):
        return array.astype(jnp.promote_types(array.dtype, jnp.float32))
    return array.astype(np.float64, copy=False)


def segment_sum(values: Array, segments: Array, size: int, chunk: int = _CHUNK) -> Array:
    """Sums `values` into `size` segments with little rounding error. Booleans are counted."""
    if namespace(values, segments) is np:
        return np.bincount(segments, values, minlength=size)
    if values.dtype == bool:
        return jnp.zeros(size, int).at[segments].add(values)
    chunks = jnp.arange(len(values)) // chunk
    partial = jnp.zeros((-(-len(values) // chunk), size), values.dtype)
    return partial.at[chunks, segments].add(values).sum(axis=0)


def ratio(numerator: Array, denominator: Array, empty: Array = np.nan) -> Array:
    """Divides elementwise, giving `empty` wherever the denominator is not positive."""
    xp = namespace(numerator, denominator)
    is_nonzero = denominator > 0
    return xp.where(is_nonzero, numerator / xp.where(is_nonzero, denominator, 1), empty)[()]


def softmax(logits: Array) -> Array:
    """Computes the softmax over the last axis, in the precision that `widen` gives."""
    weights = widen(logits) - logits.max(axis=-1, keepdims=True)
    weights = jnp.exp(weights) if namespace(weights) is jnp else np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def row_blocks(scores: np.ndarray) -> Iterator[slice]:
    """Yields slices of consecutive rows, small enough to keep temporary arrays cheap."""
    size = max(1, _BLOCK_VALUES * len(scores) // max(scores.size, 1))
    return (slice(start, start + size) for start in range(0, len(scores), size))


def transposed_blocks(scores: np.ndarray, dtype: Any = None) -> Iterator[np.ndarray]:
    """Yields blocks of rows as `[K, rows]` copies, because NumPy reduces short rows slowly."""
    count = max(1, min(len(scores), scores.size // _BLOCK_VALUES))
    return (np.array(rows.T, dtype, order="C") for rows in np.array_split(scores, count))


def max_and_argmax(scores: Array) -> tuple[Array, Array]:
    """Returns each row's maximum and its column. In a tie, the first column is chosen."""
    xp, width = namespace(scores), scores.shape[1]
    if xp is jnp or width > _MAX_CLASSES_TO_TRANSPOSE:
        best = scores.argmax(axis=1)
        return xp.take_along_axis(scores, best[:, None], axis=1)[:, 0], best
    countdown, maxima, argmaxes = np.arange(width, 0, -1, dtype=np.uint8)[:, None], [], []
    for block in transposed_blocks(scores):
        maxima.append(block.max(axis=0))
        argmaxes.append(width - ((block == maxima[-1]).view(np.uint8) * countdown).max(axis=0))
    return np.concatenate(maxima), np.concatenate(argmaxes)
