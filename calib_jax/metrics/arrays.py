"""The few operations that differ between concrete arrays (NumPy) and traced ones (JAX)."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # a NumPy or JAX array

# A float32 running sum stops growing at 2**24 terms, and drifts long before.
_CHUNK = 1024
_BLOCK_VALUES = 2**17  # a block and its temporaries stay in the processor's cache
_FEW_CLASSES = 32


def is_traced(*arrays: Array) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def widen(array: Array) -> Array:
    """As float64 in NumPy, and as at least float32 in JAX."""
    if isinstance(array, jax.Array):
        return array.astype(jnp.promote_types(array.dtype, jnp.float32))
    return array.astype(np.float64, copy=False)


def segment_sum(values: Array, segments: Array, size: int, chunk: int = _CHUNK) -> Array:
    """The sum of `values` in each of `size` segments, free of drift. Booleans are counted."""
    if namespace(values, segments) is np:
        return np.bincount(segments, values, minlength=size)
    if values.dtype == bool:
        return jnp.zeros(size, int).at[segments].add(values)
    chunks = jnp.arange(len(values)) // chunk
    partial = jnp.zeros((-(-len(values) // chunk), size), values.dtype)
    return partial.at[chunks, segments].add(values).sum(axis=0)


def ratio(numerator: Array, denominator: Array, empty: Array = np.nan) -> Array:
    """The quotient, or `empty` where the denominator is 0."""
    xp = namespace(numerator, denominator)
    filled = denominator > 0
    return xp.where(filled, numerator / xp.where(filled, denominator, 1), empty)[()]


def softmax(logits: Array) -> Array:
    """Over the last axis, in `widen`'s precision."""
    weights = widen(logits) - logits.max(axis=-1, keepdims=True)
    weights = jnp.exp(weights) if namespace(weights) is jnp else np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def row_blocks(scores: np.ndarray) -> Iterator[slice]:
    """Consecutive rows, few enough at a time that their temporaries take little memory."""
    size = max(1, _BLOCK_VALUES * len(scores) // max(scores.size, 1))
    return (slice(start, start + size) for start in range(0, len(scores), size))


def transposed_blocks(scores: np.ndarray, dtype: Any = None) -> Iterator[np.ndarray]:
    """Copies of a few rows at a time, as `[K, rows]`: NumPy reduces short rows slowly."""
    count = max(1, min(len(scores), scores.size // _BLOCK_VALUES))
    return (np.array(rows.T, dtype, order="C") for rows in np.array_split(scores, count))


def max_and_argmax(scores: Array) -> tuple[Array, Array]:
    """Of each row. The first column wins a tie."""
    xp, width = namespace(scores), scores.shape[1]
    if xp is jnp or width > _FEW_CLASSES:
        best = scores.argmax(axis=1)
        return xp.take_along_axis(scores, best[:, None], axis=1)[:, 0], best
    countdown, tops, bests = np.arange(width, 0, -1, dtype=np.uint8)[:, None], [], []
    for block in transposed_blocks(scores):
        tops.append(block.max(axis=0))
        bests.append(width - ((block == tops[-1]).view(np.uint8) * countdown).max(axis=0))
    return np.concatenate(tops), np.concatenate(bests)
