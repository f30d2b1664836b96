"""Pure functions of one device's share of a batch. Map them with `jax.pmap` or `jax.shard_map`."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from calib_jax import _checks
from calib_jax._keys import device_key, step_key, subkey
from calib_jax.errors import InputError
from calib_jax.models.calling import TrainingPass, predict
from calib_jax.training.state import TrainState
from calib_jax.types import Batch, Context, Info, Method


def make_train_step(
    model: nn.Module,
    method: Method,
    optimizer: optax.GradientTransformation,
    *,
    axis_name: str | None = None,
    micro_batch_size: int | None = None,
) -> Callable[[TrainState, Batch], tuple[TrainState, Info]]:
    """Returns `step(state, batch) -> (state, info)`; `info` has `loss` and the method's scalars.

    With an `axis_name`, gradients, `info` and BatchNorm's running statistics are averaged over
    that axis, so every device keeps the same state.

    A share larger than `micro_batch_size` goes through in slices of that size. Each is treated
    as a device's share would be, with its own draws and batch statistics, and they are averaged.
    """
    if micro_batch_size is not None:
        _checks.integer("micro_batch_size", micro_batch_size, at_least=1)

    def average(tree: Any) -> Any:
        if axis_name is None:
            return tree
        return jax.tree.map(lambda x: jax.lax.pmean(x, axis_name).astype(x.dtype), tree)

    def differentiate(state: TrainState, batch: Batch, part: ArrayLike, num_parts: int) -> Any:
        num_classes = batch.targets.shape[-1]

        def context(purpose: str) -> Context:
            return _context(model, state, num_classes, axis_name, purpose, part, num_parts)

        batch = jax.lax.stop_gradient(method.prepare(context("prepare"), batch))

        def objective(params: Any) -> tuple[jax.Array, tuple[Info, Any]]:
            network = TrainingPass(model, params, state.model_state, context("dropout").key)
            loss, info = _checked(method.loss(context("loss"), network.stages, batch))
            # Averaging both the loss and its gradients is right under pmap and under shard_map;
            # either alone is wrong under one of them.
            return average(loss), (info, network.model_state)

        return jax.value_and_grad(objective, has_aux=True)(state.params)

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Info]:
        (loss, (info, model_state)), grads = _mean_over_slices(
            functools.partial(differentiate, state), batch, micro_batch_size
        )
        grads, info, model_state = average((grads, {**info, "loss": loss}, model_state))
        updates, optimizer_state = optimizer.update(grads, state.optimizer_state, state.params)
        state = state.replace(
            step=state.step + 1,
            params=optax.apply_updates(state.params, updates),
            model_state=model_state,
            optimizer_state=optimizer_state,
        )
        return state, info

    return step


def make_measure_step(
    model: nn.Module, method: Method, *, axis_name: str | None = None
) -> Callable[[TrainState, Batch, ArrayLike, ArrayLike], Any]:
    """Returns `measure(state, batch, probe, batch_index) -> sums`, added over the devices.

    `batch_index` numbers the validation batches, so that each gets its own random draws.
    """

    def measure(state: TrainState, batch: Batch, probe: ArrayLike, batch_index: ArrayLike) -> Any:
        context = _context(model, state, batch.targets.shape[-1], axis_name, "measure")
        sums = method.measure(
            context.fold_in(probe).fold_in(batch_index), batch, jnp.asarray(probe)
        )
        return sums if axis_name is None else jax.lax.psum(sums, axis_name)

    return measure


def make_adapt_step(
    model: nn.Module, method: Method, num_classes: int
) -> Callable[[TrainState, Any], tuple[TrainState, Info]]:
    """Returns `adapt(state, sums) -> (state, info)`, for sums stacked by probe."""

    def adapt(state: TrainState, sums: Any) -> tuple[TrainState, Info]:
        adapted, info = method.adapt(_context(model, state, num_classes, None, "adapt"), sums)
        adapted = jax.tree.map(
            lambda old, new: jnp.asarray(new, old.dtype), state.method_state, adapted
        )
        return state.replace(method_state=adapted), info

    return adapt


def _mean_over_slices(
    function: Callable[[Batch, ArrayLike, int], Any], batch: Batch, size: int | None
) -> Any:
    share = len(batch.labels)
    if size is None or share <= size:
        return function(batch, 0, 1)
    count, rest = divmod(share, size)
    if rest:
        raise InputError(f"micro_batch_size is {size}, which doesn't divide a share of {share}.")
    slices = jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), batch)
    one = jax.jit(lambda piece, part: function(piece, part, count))  # so that it is traced once
    like = one.eval_shape(jax.tree.map(lambda x: x[0], slices), jnp.int32(0))

    def add(total: Any, numbered: tuple[Batch, jax.Array]) -> tuple[Any, None]:
        # The barrier keeps unrolled slices apart, so that only one is in memory at a time.
        total, numbered = jax.lax.optimization_barrier((total, numbered))
        return jax.tree.map(jnp.add, total, one(*numbered)), None

    # Under shard_map a barrier marks its results as varying by device, so the start needs one too.
    zeros, slices = jax.lax.optimization_barrier((jax.tree.map(jnp.zeros_like, like), slices))
    unroll = jax.default_backend() == "cpu"  # there, convolutions are slow in a compiled loop
    total, _ = jax.lax.scan(add, zeros, (slices, jnp.arange(count, dtype="int32")), unroll=unroll)
    return jax.tree.map(lambda x: (x / count).astype(x.dtype), total)


def _context(
    model: nn.Module,
    state: TrainState,
    num_classes: int,
    axis_name: str | None,
    purpose: str,
    part: ArrayLike = 0,
    num_parts: int = 1,
) -> Context:
    key = step_key(state.seed, state.step, purpose)
    return Context(
        key=device_key(subkey(key, "device"), axis_name, part, num_parts),
        shared_key=subkey(key, "shared"),
        num_classes=num_classes,
        state=state.method_state,
        step=state.step,
        num_steps=state.num_steps,
        axis_name=axis_name,
        predict=functools.partial(predict, model, state.variables),
    )


def _checked(result: Any) -> tuple[jax.Array, Info]:
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
        loss, info = result
        if all(jnp.ndim(value) == 0 for value in (loss, *info.values())):
            return loss, {name: jnp.asarray(value, float) for name, value in info.items()}
    raise InputError(
        "A method's loss must return a scalar and a dict of scalars to log, as in "
        "`return loss, {}`."
    )
