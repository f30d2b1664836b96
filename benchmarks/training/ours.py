"""Epochs of our loop, and of the bare compiled functions that bound it."""

import functools
import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from benchmarks.training import workload
from benchmarks.training.workload import NUM_CLASSES, Epoch, Workload
from calib_jax import Batch, Context, augmentations, get_config, models
from calib_jax._jax import placement, platforms
from calib_jax.cli import process
from calib_jax.config.validation import freeze
from calib_jax.data import from_arrays
from calib_jax.data.preparation import prepare_data
from calib_jax.experiment import preflight
from calib_jax.experiment.assembly import build_loop
from calib_jax.images.pixels import to_model_inputs

process.tune_allocator()  # as our commands do


def loop(
    work: Workload,
    variant: str,
    micro_batch_size: int | None = None,
    one_core: bool = False,
    **method_keys: Any,
) -> Epoch:
    """An epoch with crop and flip, and then the method's own passes over validation."""
    if one_core:
        _keep_to_one_core()
    config = get_config(f"cifar100/{variant},small").to_dict()
    config.update(batch_size=work.batch_size, dtype=work.dtype, num_epochs=1000)
    config["micro_batch_size"] = micro_batch_size
    config["model"] = {"name": work.model}
    config["method"].update(method_keys)
    config["optimizer"]["learning_rate"] = workload.LEARNING_RATE
    config["data"].update(crop_padding=workload.PADDING, flip=True, test_size=0)
    config["data"]["validation_size"] = None if work.validation_size else 0
    dataset = from_arrays(
        *work.split("train"),
        validation=work.split("validation") if work.validation_size else None,
        class_names=[str(label) for label in range(NUM_CLASSES)],
    )
    mesh = Mesh(np.array(jax.devices()[:1]), (placement.AXIS,))
    frozen = freeze(config)
    data, method = (
        prepare_data(frozen.data, mesh, dataset),
        preflight.checked_method(frozen),
    )
    parts = preflight.Parts(frozen, method, None, data, None)
    built = build_loop(frozen, method, parts.held_out, parts.dataset)
    return lambda: (built.train_epoch(), built.adapt())


def bare_step(work: Workload) -> Epoch:
    """Steps on one fixed batch, with nothing of ours but the network and the compiler options.

    On an accelerator the epoch is one compiled loop.
    """
    model, variables, batch = _fixed(work)
    optimizer = optax.chain(
        optax.add_decayed_weights(workload.WEIGHT_DECAY),
        optax.sgd(workload.LEARNING_RATE, workload.MOMENTUM, nesterov=True),
    )
    state = variables["params"], variables["batch_stats"], optimizer.init(variables["params"])

    def step(state: Any, batch: Batch) -> Any:
        params, stats, optimizer_state = state

        def loss(params: Any) -> tuple[jax.Array, Any]:
            variables = {"params": params, "batch_stats": stats}
            logits, updated = model.apply(variables, batch.inputs, True, mutable=["batch_stats"])
            return _loss(logits, batch), updated

        grads, updated = jax.grad(loss, has_aux=True)(params)
        updates, optimizer_state = optimizer.update(grads, optimizer_state, params)
        return optax.apply_updates(params, updates), updated["batch_stats"], optimizer_state

    count = work.num_steps if platforms.is_accelerator() else 1

    @functools.partial(placement.jit, donate_argnums=0)
    def steps(state: Any, batch: Batch) -> Any:
        if count == 1:  # JAX doesn't unroll a loop of one step, and a CPU is slow inside it
            return step(state, batch)
        return jax.lax.fori_loop(0, count, lambda _, x: step(x, batch), state)

    def epoch() -> None:
        nonlocal state
        for _ in range(work.num_steps // count):
            state = steps(state, batch)
        jax.block_until_ready(state)

    return epoch


def bare_augmix(work: Workload) -> Epoch:
    return _repeated(_augmix, range(work.num_steps), _fixed(work)[2])


def bare_probes(work: Workload) -> Epoch:
    """AugMix and a forward pass, for as many images as validation has in every bucket."""
    model, variables, batch = _fixed(work)

    def probe(number: jax.Array, variables: Any, batch: Batch) -> Any:
        return model.apply(variables, _augmix(number, batch), False)

    count = round(workload.NUM_BUCKETS * work.validation_size / work.batch_size)
    return _repeated(probe, range(count), variables, batch)


def bare_input_gradients(work: Workload) -> Epoch:
    """Ten for each training step. Each waits for the one before, as an attack's must."""
    model, variables, batch = _fixed(work)

    @placement.jit
    def gradient(variables: Any, inputs: jax.Array, batch: Batch) -> jax.Array:
        return inputs + jax.grad(lambda x: _loss(model.apply(variables, x, False), batch))(inputs)

    def epoch() -> None:
        inputs = batch.inputs
        for _ in range(10 * work.num_steps):
            inputs = gradient(variables, inputs, batch)
        inputs.block_until_ready()

    return epoch


def bare_products(work: Workload, one_core: bool = False) -> Epoch:
    """Large matrix products, which gain all that this machine's further cores have to give."""
    if one_core:
        _keep_to_one_core()
    matrix = jnp.ones((1024, 1024))
    return _repeated(lambda number, x: (x + number) @ x, range(work.num_steps), matrix)


def peak_device_bytes() -> int | None:
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def _keep_to_one_core() -> None:
    """Call it before JAX starts its threads."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def _fixed(work: Workload) -> tuple[nn.Module, Any, Batch]:
    model = getattr(models, work.model)(NUM_CLASSES, dtype=jnp.dtype(work.dtype))
    pixels, labels = (array[: work.batch_size] for array in work.split("train"))
    batch = Batch.create(to_model_inputs(pixels), labels, NUM_CLASSES)
    initialize = jax.jit(model.init, compiler_options={"xla_backend_optimization_level": 0})
    return model, initialize(jax.random.key(0), batch.inputs), batch


def _loss(logits: Any, batch: Batch) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()


def _augmix(number: jax.Array, batch: Batch) -> jax.Array:
    key = jax.random.key(number)
    context = Context(key=key, shared_key=key, num_classes=NUM_CLASSES)
    return augmentations.augmix().apply(context, batch).inputs


def _repeated(function: Any, numbers: range, *arguments: Any) -> Epoch:
    compiled = placement.jit(function)

    def epoch() -> None:
        for number in numbers:
            last = compiled(np.int32(number), *arguments)
        jax.block_until_ready(last)

    return epoch
