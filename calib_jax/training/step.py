"""Pure functions of one device's shard of a batch. Map them with `jax.pmap` or `jax.shard_map`."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from calib_jax._jax.random_keys import device_key, step_key, subkey
from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.models.family import Family, family_of
from calib_jax.models.forward_pass import TrainingPass, predict
from calib_jax.models.network import frozen_parts
from calib_jax.training.slices import gradient_over_slices
from calib_jax.training.state import TrainState
from calib_jax.types import Batch, Context, Info, Method, defines

Loss = Callable[[Any], tuple[jax.Array, Any]]  # of the network's and the method's parameters


def make_train_step(
    model: nn.Module,
    method: Method,
    optimizer: optax.GradientTransformation,
    *,
    axis_name: str | None = None,
    micro_batch_size: int | None = None,
    slices_at_once: int | None = 1,
    sam_rho: float = 0.0,
) -> Callable[[TrainState, Batch], tuple[TrainState, Info]]:
    """Makes the function that takes one training step.

    Args:
      model: a Linen module, called as `model(x, train=...)` for logits.
      method: how to train.
      optimizer: any optax optimiser.
      axis_name: the axis over devices, if you map the step. Gradients, `info` and BatchNorm's
        running statistics are averaged over it, so every device keeps the same state.
      micro_batch_size: split each device's batch into slices of this size, and average their
        gradients. Each slice has its own random draws and batch statistics, as a device would.
      slices_at_once: run up to this many slices side by side, which is faster on an accelerator and
        takes more memory. The results are the same. None chooses by device.
      sam_rho: above 0, sharpness-aware minimisation with this radius. Each slice takes a second
        pass, at weights moved this far along its own gradient, and that pass gives the gradient.

    Returns:
      `step(state, batch) -> (state, info)`, where `info` holds `loss` and the method's scalars.
    """
    for name, value in (("micro_batch_size", micro_batch_size), ("slices_at_once", slices_at_once)):
        if value is not None:
            checks.integer(name, value, at_least=1)
    checks.number("sam_rho", sam_rho, at_least=0)
    family = family_of(model)
    has_update, method = defines(method, "update"), family.around(method)

    def average(tree: Any) -> Any:
        if axis_name is None:
            return tree
        return jax.tree.map(lambda x: jax.lax.pmean(x, axis_name).astype(x.dtype), tree)

    def slice_loss(
        state: TrainState, trained: Any, batch: Batch, part: ArrayLike, num_parts: int
    ) -> tuple[jax.Array, tuple[Any, Any]]:
        num_classes = batch.targets.shape[-1]

        def context(purpose: str) -> Context:
            return _context(model, state, num_classes, axis_name, purpose, part, num_parts)

        batch = method.prepare(context("prepare"), batch)

        def evaluate(trained: Any) -> tuple[jax.Array, Any]:
            network = TrainingPass(model, trained[0], state.model_state, context("dropout").key)
            result = method.loss(context("loss").replace(params=trained[1]), network.stages, batch)
            loss, info, outputs = _checked_loss(result, len(batch.labels))
            return loss, ({**info, "loss": loss}, network.model_state, outputs)

        objective = _sharpness_aware(evaluate, sam_rho, axis_name, frozen_parts(model))
        loss, (info, model_state, outputs) = objective(trained)
        # Averaging both the loss and its gradients is right under pmap and under shard_map; either
        # alone is wrong under one of them.
        return average(loss), ((info, model_state), (batch, outputs) if has_update else None)

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Info]:
        means, per_example = gradient_over_slices(
            functools.partial(slice_loss, state),
            (state.params, state.method_params),
            batch,
            micro_batch_size,
            slices_at_once,
        )
        grads, (info, model_state) = average(means)
        state = _apply_gradients(optimizer, family, state, *grads).replace(model_state=model_state)
        state = state.with_variables(family.constrain(model, state.variables, batch.inputs))
        if has_update:
            if axis_name is not None:
                per_example = jax.lax.all_gather(per_example, axis_name, tiled=True, to="invarying")
            context = _context(model, state, batch.targets.shape[-1], None, "update")
            state = _with_method_state(state, method.update(context, *per_example), "update")
        return state, info

    return step


def make_measure_step(
    model: nn.Module, method: Method, *, axis_name: str | None = None
) -> Callable[[TrainState, Batch, ArrayLike, ArrayLike], Any]:
    """Makes the function that runs a method's `measure` on one validation batch.

    Args:
      model, method: as for `make_train_step`.
      axis_name: the axis over devices, if you map the function. The sums are added over it.

    Returns:
      `measure(state, batch, probe, batch_index) -> sums`. `batch_index` numbers the validation
      batches, so that each gets its own random draws.
    """

    def measure(state: TrainState, batch: Batch, probe: ArrayLike, batch_index: ArrayLike) -> Any:
        context = _context(model, state, batch.targets.shape[-1], axis_name, "measure")
        sums = method.measure(
            context.fold_in(probe).fold_in(batch_index), batch, jnp.asarray(probe)
        )
        return sums if axis_name is None else jax.lax.psum(sums, axis_name)

    return measure


def make_adapt_step(
    model: nn.Module, method: Method, num_classes: int, *, num_epochs: int | None = None
) -> Callable[[TrainState, Any], tuple[TrainState, Info]]:
    """Makes the function that runs a method's `adapt` at the end of an epoch.

    Args:
      model, method: as for `make_train_step`.
      num_classes: the number of classes, K.
      num_epochs: the length of the run, which the method reads as `context.num_epochs`.

    Returns:
      `adapt(state, sums) -> (state, info)`. The `sums` are those of `measure`, added over the
      validation batches and stacked along a first axis of `method.num_probes`.
    """

    def adapt(state: TrainState, sums: Any) -> tuple[TrainState, Info]:
        context = _context(model, state, num_classes, None, "adapt")
        adapted, info = method.adapt(context.replace(num_epochs=num_epochs), sums)
        return _with_method_state(state, adapted, "adapt"), info

    return adapt


def _sharpness_aware(
    loss: Loss, rho: float, axis_name: str | None, frozen: Collection[str]
) -> Loss:
    """SAM (Foret et al., 2021): the loss `rho` uphill, with the first pass's further results.

    Each slice of each device climbs its own gradient. `frozen` parts of the network stay in place.
    """

    def loss_uphill(trained: Any) -> tuple[jax.Array, Any]:
        start = jax.lax.stop_gradient(trained)
        if axis_name is not None:  # shard_map would otherwise sum this gradient over the devices
            start = jax.lax.pcast(start, axis_name, to="varying")
        (network, own), results = jax.grad(loss, has_aux=True)(start)
        if frozen:
            network = {**network, **{x: optax.tree.zeros_like(network[x]) for x in frozen}}
        scale = rho / jnp.maximum(optax.tree.norm((network, own)), 1e-12)
        return loss(optax.tree.add_scale(trained, scale, (network, own)))[0], results

    return loss_uphill if rho else loss


def _apply_gradients(
    optimizer: optax.GradientTransformation,
    family: Family,
    state: TrainState,
    grads: Any,
    method_grads: Any,
) -> TrainState:
    def hide_if_undecayed(path: Any, x: jax.Array) -> jax.Array:
        """Showing the optimiser zeros for a parameter turns off any weight decay that it has."""
        name = jax.tree_util.keystr(path[-1:], simple=True)
        return jnp.zeros_like(x) if name in family.undecayed else x

    shown = jax.tree.map_with_path(hide_if_undecayed, state.params)
    updates, optimizer_state = optimizer.update(grads, state.optimizer_state, shown)
    params = optax.apply_updates(state.params, updates)
    state = state.replace(step=state.step + 1, params=params, optimizer_state=optimizer_state)
    if state.method_params is None:
        return state
    updates, optimizer_state = optimizer.update(
        method_grads, state.method_optimizer_state, optax.tree.zeros_like(state.method_params)
    )
    params = optax.apply_updates(state.method_params, updates)
    return state.replace(method_params=params, method_optimizer_state=optimizer_state)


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
        params=state.method_params,
    )


def _with_method_state(state: TrainState, new: Any, function: str) -> TrainState:
    old = state.method_state
    is_alike = jax.tree.structure(new) == jax.tree.structure(old)  # type: ignore[operator]
    if not is_alike or (function == "update" and _shapes(new) != _shapes(old)):
        raise InputError(
            f"A method's {function} must return a state like the one that its init made, with the "
            f"shapes {_shapes(old)}, but it returned {_shapes(new)}."
        )
    return state.replace(method_state=jax.tree.map(lambda x, y: jnp.asarray(y, x.dtype), old, new))


def _checked_loss(result: Any, batch_size: int) -> tuple[jax.Array, Info, Any]:
    is_valid = isinstance(result, tuple) and len(result) in (2, 3) and isinstance(result[1], dict)
    if not is_valid or any(jnp.ndim(value) for value in (result[0], *result[1].values())):
        raise InputError(
            "A method's loss must return a scalar and a dict of scalars to log, as in "
            "`return loss, {}`. Arrays with a row for each example go in a third value."
        )
    loss, info, outputs = result[0], result[1], result[2] if result[2:] else None
    if any(jnp.shape(leaf)[:1] != (batch_size,) for leaf in jax.tree.leaves(outputs)):
        raise InputError(
            f"Each of the outputs that a method's loss returns needs a row for each of the "
            f"{batch_size} examples, but their shapes are {_shapes(outputs)}."
        )
    return loss, {name: jnp.asarray(value, float) for name, value in info.items()}, outputs


def _shapes(tree: Any) -> Any:
    return jax.tree.map(jnp.shape, tree)
