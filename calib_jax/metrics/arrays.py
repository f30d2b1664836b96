"""Array operations that work on both NumPy's arrays and JAX's, without importing JAX.

Whoever holds a JAX array has already imported JAX, so it is looked up in `sys.modules` at each
call. No other module of the core does that.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Array = Any  # a NumPy or JAX array

# Sums are taken in chunks, because a long float32 running sum accumulates rounding error.
_CHUNK = 1024
_BLOCK_VALUES = 2**17  # small enough for a block and its temporaries to fit in the CPU cache
_MAX_CLASSES_TO_TRANSPOSE = 32


def _jax() -> Any:
    """The `jax` module, or None if the program hasn't imported it."""
    return sys.modules.get("jax")


def is_jax_array(array: Array) -> bool:
    return isinstance(array, getattr(_jax(), "Array", ()))


def is_traced(*arrays: Array) -> bool:
    return any(is_jax_array(array) and isinstance(array, _jax().core.Tracer) for array in arrays)


def namespace(*arrays: Array) -> Any:
    """Returns `jax.numpy` if any of the arrays is a JAX array, and `numpy` otherwise."""
    return _jax().numpy if any(map(is_jax_array, arrays)) else np


@functools.cache
def jitted(function: Callable[..., Any], static_argnums: tuple[int, ...]) -> Callable[..., Any]:
    """`jax.jit`, for a caller that was given JAX arrays."""
    return _jax().jit(function, static_argnums=static_argnums)


def psum(tree: Any, axis_name: str) -> Any:
    return _jax().lax.psum(tree, axis_name)


def digamma(array: Array) -> Array:
    from scipy import special

    return (_jax().scipy.special if is_jax_array(array) else special).digamma(array)


def is_floating(array: Array) -> bool:
    """Unlike `np.issubdtype`, this counts bfloat16, which the package ml_dtypes adds to NumPy."""
    return array.dtype.kind == "f" or "float" in array.dtype.name


def epsilon(array: Array) -> float:
    """The machine epsilon of an array of floats, which may be bfloat16."""
    return float(sys.modules.get("ml_dtypes", np).finfo(array.dtype).eps)


def widen(array: Array) -> Array:
    """Casts a NumPy array to float64, and a JAX array to at least float32."""
    if is_jax_array(array):
        return array.astype(namespace(array).promote_types(array.dtype, np.float32))
    return array.astype(np.float64, copy=False)


def segment_sum(values: Array, segments: Array, size: int, chunk: int = _CHUNK) -> Array:
    """Sums `values` into `size` segments with little rounding error. Booleans are counted."""
    xp = namespace(values, segments)
    if xp is np:
        return np.bincount(segments, values, minlength=size)
    if values.dtype == bool:
        return xp.zeros(size, int).at[segments].add(values)
    chunks = xp.arange(len(values)) // chunk
    partial = xp.zeros((-(-len(values) // chunk), size), values.dtype)
    return partial.at[chunks, segments].add(values).sum(axis=0)


def ratio(numerator: Array, denominator: Array, empty: Array = np.nan) -> Array:
    """Divides elementwise, giving `empty` wherever the denominator is not positive."""
    xp = namespace(numerator, denominator)
    is_nonzero = denominator > 0
    return xp.where(is_nonzero, numerator / xp.where(is_nonzero, denominator, 1), empty)[()]


def softmax(logits: Array) -> Array:
    """Computes the softmax over the last axis, in the precision that `widen` gives."""
    xp, weights = namespace(logits), widen(logits) - logits.max(axis=-1, keepdims=True)
    weights = np.exp(weights, out=weights) if xp is np else xp.exp(weights)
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
    if xp is not np or width > _MAX_CLASSES_TO_TRANSPOSE:
        best = scores.argmax(axis=1)
        return xp.take_along_axis(scores, best[:, None], axis=1)[:, 0], best
    countdown, maxima, argmaxes = np.arange(width, 0, -1, dtype=np.uint8)[:, None], [], []
    for block in transposed_blocks(scores):
        maxima.append(block.max(axis=0))
        argmaxes.append(width - ((block == maxima[-1]).view(np.uint8) * countdown).max(axis=0))
    return np.concatenate(maxima), np.concatenate(argmaxes)
