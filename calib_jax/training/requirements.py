"""Refuses a combination of batch, method, model and optimiser that would train wrongly."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from calib_jax._jax import placement
from calib_jax.config.sections import TrainingConfig
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.images.pixels import to_model_inputs
from calib_jax.models.family import family_of, is_plain
from calib_jax.models.forward_pass import TrainingPass
from calib_jax.training.state import TrainState
from calib_jax.types import Method, forward

# How far averaging may move a collection's update. A running mean or variance stays within this,
# while rows that one device writes lose half of their value or more.
_AVERAGING_TOLERANCE = 0.25


def require_even_shards(config: TrainingConfig, method: Method, num_devices: int) -> None:
    batch_size, multiple = config.batch_size, num_devices * method.batch_multiple
    parts = f"this method splits each device's batch into {method.batch_multiple} equal parts"
    if batch_size % multiple:
        cause = f"the {num_devices} devices don't divide it" if batch_size % num_devices else parts
        raise InputError(
            f"batch_size is {batch_size}, but {cause}. It is the global batch: use a multiple of "
            f"{multiple}, such as {batch_size + -batch_size % multiple}."
        )
    shard, size = batch_size // num_devices, config.slice_size(num_devices)
    if shard % size or size % method.batch_multiple:
        cause = f"it doesn't divide each device's {shard} examples" if shard % size else parts
        raise InputError(f"micro_batch_size is {size}, but {cause}. Change it, or set it to None.")


def require_optimizer_without_weights(
    optimizer: optax.GradientTransformation, state: TrainState, model: nn.Module
) -> None:
    """The step shows the optimiser zeros for undecayed parameters, so it can't keep a copy."""
    params = state.params if family_of(model).undecayed else state.method_params
    if params is None:
        return
    states = (
        jax.tree.leaves(placement.to_host(optimizer.init(fill(params))))
        for fill in (optax.tree.zeros_like, optax.tree.ones_like)
    )
    if not all(map(np.array_equal, *states)):
        raise InputError(
            "This optimiser keeps its own copy of the weights, so it can't train some "
            "parameters without weight decay. Choose another, such as sgd or adamw."
        )


def require_averageable_state(model: nn.Module, state: TrainState, data: RunData) -> None:
    """Devices and slices average the model's collections, which suits only running statistics."""
    names = sorted(state.model_state.keys() - {"batch_stats"})
    if not names or not is_plain(model):  # our families' collections never vary by batch
        return
    examples = data.splits["train"].take(np.resize(np.arange(len(data.splits["train"])), 32))
    inputs = to_model_inputs(examples.decoded().inputs)
    params, before = state.params, state.model_state

    def after(shard: jax.Array) -> list[jax.Array]:
        network = TrainingPass(model, params, before, jax.random.key(0))
        forward(network.stages, shard)
        return [network.model_state[name] for name in names]

    def averaged_over(count: int) -> list[jax.Array]:
        shards = jnp.reshape(inputs, (count, -1, *inputs.shape[1:]))
        updated = jax.jit(jax.vmap(after, axis_name=placement.AXIS))(shards)
        return jax.tree.map(lambda x: np.mean(placement.to_host(x), axis=0), updated)

    for name, whole, halved in zip(names, averaged_over(1), averaged_over(2), strict=True):
        for old, right, got in zip(
            *map(jax.tree.leaves, (placement.to_host(before[name]), whole, halved)), strict=True
        ):
            allowed = _AVERAGING_TOLERANCE * np.linalg.norm(right - old) + 1e-5 * np.sqrt(old.size)
            if np.linalg.norm(got - right) > allowed:
                raise InputError(
                    f"The model writes to its {name!r} collection in a way that depends on how the "
                    "batch is split, and devices and micro-batches average their collections. "
                    "Keep such state in a Method, whose update sees the whole batch, or train on "
                    "one device with micro_batch_size=None."
                )
