"""Gradient accumulation: puts a device's batch through the network in slices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax.errors import InputError
from calib_jax.types import Batch

# From a slice, its number and the number of slices, to values to average and rows to keep.
SliceFunction = Callable[[Batch, ArrayLike, int], tuple[Any, Any]]


def map_over_slices(function: SliceFunction, batch: Batch, size: int | None) -> tuple[Any, Any]:
    """Returns the mean of the function's first results, and its second ones concatenated."""
    shard_size = len(batch.labels)
    if size is None or shard_size <= size:
        return function(batch, 0, 1)
    count, rest = divmod(shard_size, size)
    if rest:
        raise InputError(
            f"micro_batch_size is {size}, which doesn't divide a device's {shard_size} examples."
        )
    slices = jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), batch)
    one = jax.jit(lambda piece, part: function(piece, part, count))  # so that it is traced once
    shapes, _ = one.eval_shape(jax.tree.map(lambda x: x[0], slices), jnp.int32(0))

    def add(total: Any, numbered: tuple[Batch, jax.Array]) -> tuple[Any, Any]:
        # The barrier keeps unrolled slices apart, so that only one is in memory at a time.
        total, numbered = jax.lax.optimization_barrier((total, numbered))
        values, rows = one(*numbered)
        return jax.tree.map(jnp.add, total, values), rows

    # Under shard_map a barrier marks its results as varying by device, so the start needs one too.
    zeros, slices = jax.lax.optimization_barrier((jax.tree.map(jnp.zeros_like, shapes), slices))
    unroll = jax.default_backend() == "cpu"  # there, convolutions are slow in a compiled loop
    total, rows = jax.lax.scan(
        add, zeros, (slices, jnp.arange(count, dtype="int32")), unroll=unroll
    )
    means = jax.tree.map(lambda x: (x / count).astype(x.dtype), total)
    return means, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rows)
