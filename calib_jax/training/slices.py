"""Gradient accumulation: puts a device's batch through the network in slices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax._jax import platforms
from calib_jax.errors import InputError
from calib_jax.types import Batch

# From the parameters, a slice, its number and the number of slices, to the loss with a pair of
# further results: values to average, and rows to concatenate.
SliceLoss = Callable[[Any, Batch, ArrayLike, int], tuple[jax.Array, tuple[Any, Any]]]


def gradient_over_slices(
    loss: SliceLoss, params: Any, batch: Batch, size: int | None, at_once: int | None
) -> tuple[tuple[Any, Any], Any]:
    """Returns `(gradient, values), rows`. The first two are means over the slices."""
    shard_size = len(batch.labels)
    if size is None or shard_size <= size:
        gradient, (values, rows) = jax.grad(loss, has_aux=True)(params, batch, 0, 1)
        return (gradient, values), rows
    count, rest = divmod(shard_size, size)
    if rest:
        raise InputError(
            f"micro_batch_size is {size}, which doesn't divide a device's {shard_size} examples."
        )
    width = platforms.slices_at_once(at_once, count, size, batch.inputs.shape[1:])

    def group_loss(params: Any, slices: Batch, numbers: jax.Array) -> tuple[jax.Array, Any]:
        if width == 1:
            return loss(params, jax.tree.map(lambda x: x[0], slices), numbers[0], count)
        # The gradient is taken outside the vmap, so that there is one for the whole group.
        each_loss = jax.vmap(lambda one, number: loss(params, one, number, count))
        losses, (values, rows) = each_loss(slices, numbers)
        values = jax.tree.map(lambda x: x.mean(axis=0).astype(x.dtype), values)
        return losses.mean(), (values, _merge_first_axes(rows))

    @jax.jit  # so that it is traced once
    def differentiate(slices: Batch, numbers: jax.Array) -> tuple[tuple[Any, Any], Any]:
        gradient, (values, rows) = jax.grad(group_loss, has_aux=True)(params, slices, numbers)
        return (gradient, values), rows

    groups = jax.tree.map(lambda x: x.reshape(-1, width, size, *x.shape[1:]), batch)
    numbers = jnp.arange(count, dtype="int32").reshape(-1, width)
    first = jax.tree.map(lambda x: x[0], (groups, numbers))
    if width == count:
        return differentiate(*first)

    def add(total: Any, group: tuple[Batch, jax.Array]) -> tuple[Any, Any]:
        # The barrier keeps unrolled groups apart, so that only one is in memory at a time.
        total, group = jax.lax.optimization_barrier((total, group))
        means, rows = differentiate(*group)
        return jax.tree.map(jnp.add, total, means), rows

    # Under shard_map a barrier marks its results as varying by device, so the start needs one too.
    zeros = jax.tree.map(jnp.zeros_like, differentiate.eval_shape(*first)[0])
    zeros, groups = jax.lax.optimization_barrier((zeros, groups))
    total, rows = jax.lax.scan(add, zeros, (groups, numbers), unroll=not platforms.is_accelerator())
    means = jax.tree.map(lambda x: (x / len(numbers)).astype(x.dtype), total)
    return means, _merge_first_axes(rows)


def _merge_first_axes(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)
