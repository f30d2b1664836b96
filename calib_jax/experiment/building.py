"""Makes the parts of a run from its config."""

import dataclasses
import functools
import importlib.metadata
import platform
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from calib_jax import _devices, _hosts
from calib_jax.data.statistics import data_info
from calib_jax.errors import InputError
from calib_jax.experiment import factories
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.run_data import RunData
from calib_jax.experiment.schema import Config
from calib_jax.models import Network
from calib_jax.models.pretrained import with_pretrained_weights
from calib_jax.models.resnet import ResNet
from calib_jax.training import init_state
from calib_jax.training.loop import Loop
from calib_jax.training.optimizers import make_schedule
from calib_jax.types import Method

_RECORDED_PACKAGES = ("calib-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def build_method(config: Config, method: Method | None) -> Method:
    method = method or factories.build("method", config["method"])
    if method.needs_float32 and config["dtype"] != "float32":
        raise InputError(
            f"This method amplifies rounding errors, which {config['dtype']} can't spare. Set "
            "dtype to float32, or change the method's settings (for MIT, raise method.margin)."
        )
    return method


def describe_environment() -> Config:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        for found in importlib.metadata.distributions(name=package):  # none in a bare checkout
            versions[package] = found.version
    device = jax.devices()[0]
    devices = {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()}
    return {"versions": versions, "devices": {**devices, "hosts": jax.process_count()}}


def build_model(config: Config, described_data: Config, model: nn.Module | None) -> nn.Module:
    """The model, with the run's normalisation, precision and BatchNorm axis."""
    if model is None:
        num_classes = len(described_data["class_names"])
        model = factories.build("model", config["model"], num_classes=num_classes)
    changes: dict[str, Any] = {}
    channels = described_data["input_shape"][-1]
    if isinstance(model, ResNet) and model.pretrained and channels not in (1, 3):
        raise InputError(f"model.pretrained takes grey or RGB images, not {channels} channels.")
    if isinstance(model, Network) and (model.mean, model.std) == (Network.mean, Network.std):
        changes = {name: tuple(described_data[name]) for name in ("mean", "std")}
    fields = {field.name for field in dataclasses.fields(model)}
    for key, is_set, field, value in (
        ("dtype", config["dtype"] != "float32", "dtype", jnp.dtype(config["dtype"])),
        ("sync_batch_norm", config["sync_batch_norm"], "axis_name", _devices.AXIS),
    ):
        if is_set:
            if field not in fields:
                raise InputError(
                    f"{key}={config[key]} works through a field named {field}, which "
                    f"{type(model).__name__} lacks. Add it and pass it to the layers."
                )
            changes[field] = value
    return model.clone(**changes) if changes else model


def build_schedule(config: Config, steps_per_epoch: int) -> optax.Schedule:
    keys, peak = config["schedule"], config["optimizer"]["learning_rate"]
    if keys["reference_batch_size"]:
        peak *= config["batch_size"] / keys["reference_batch_size"]
    return make_schedule(
        keys["name"],
        peak,
        config["num_epochs"] * steps_per_epoch,
        warmup_steps=round(keys["warmup_epochs"] * steps_per_epoch),
        decay_fractions=keys["decay_fractions"],
        decay_factor=keys["decay_factor"],
    )


def build_loop(config: Config, method: Method, held_out: HeldOut, is_fresh: bool = True) -> Loop:
    """Unless `is_fresh`, a checkpoint will replace the state, so no pretrained weights are read."""
    model, data, validation = held_out.model, held_out.data, held_out.sources.get("validation")
    require_validation(config, method, data)
    source = data.training_source(partners="partner" in method.needs)
    schedule = build_schedule(config, source.order.steps_per_epoch)
    optimizer = factories.build("optimizer", config["optimizer"], learning_rate=schedule)
    info = data_info(data.splits["train"], len(data.class_names), method.needs)
    num_steps = config["num_epochs"] * source.order.steps_per_epoch
    # This runs once, and optimising its random draws would take ten times as long as running them.
    initialize = jax.jit(
        functools.partial(init_state, model, method, optimizer, info, num_steps=num_steps),
        compiler_options={"xla_backend_optimization_level": 0},
    )
    state = initialize(seed=np.uint32(config["seed"]))
    if is_fresh and isinstance(model, ResNet) and model.pretrained:
        variables = _devices.to_host(state.variables)
        _hosts.on_first(lambda: variables.update(with_pretrained_weights(model, variables)))
        state = state.with_variables(_hosts.arrays_of_first(variables))
        state = state.replace(optimizer_state=jax.jit(optimizer.init)(state.params))
    return Loop(
        model,
        method,
        optimizer,
        state,
        mesh=data.mesh,
        source=source,
        validation=validation,
        micro_batch_size=config["micro_batch_size"],
    )


def require_validation(config: Config, method: Method, data: RunData) -> None:
    if "validation" not in data.splits and (method.num_probes or config["keep_best"]):
        user = "This method learns from" if method.num_probes else "keep_best needs"
        raise InputError(
            f"{user} a validation set, and the run has none. Raise data.validation_size."
        )


def slice_size(config: Config, num_devices: int) -> int:
    """How many examples a device puts through the network at once."""
    share = config["batch_size"] // num_devices
    return min(share, config["micro_batch_size"] or share)


def require_even_shares(config: Config, method: Method, mesh: Mesh) -> None:
    batch_size, multiple = config["batch_size"], mesh.size * method.batch_multiple
    parts = f"this method splits each device's share into {method.batch_multiple} equal parts"
    if batch_size % multiple:
        cause = f"the {mesh.size} devices don't divide it" if batch_size % mesh.size else parts
        raise InputError(
            f"batch_size is {batch_size}, but {cause}. It is the global batch: use a multiple of "
            f"{multiple}, such as {batch_size + -batch_size % multiple}."
        )
    share, size = batch_size // mesh.size, slice_size(config, mesh.size)
    if share % size or size % method.batch_multiple:
        cause = f"it doesn't divide each device's {share} examples" if share % size else parts
        raise InputError(f"micro_batch_size is {size}, but {cause}. Change it, or set it to None.")
