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
from etils import epath
from jax.sharding import Mesh

from calib_jax import _devices
from calib_jax.data import Dataset, Examples, read_dataset
from calib_jax.data.sources import DeviceTrainingSource, EvaluationSource
from calib_jax.data.splits import split_dataset
from calib_jax.data.statistics import channel_moments, data_info
from calib_jax.errors import InputError
from calib_jax.experiment import factories
from calib_jax.experiment.schema import Config
from calib_jax.models import Network
from calib_jax.training import init_state
from calib_jax.training.loop import Loop
from calib_jax.training.optimizers import make_schedule
from calib_jax.types import Method

Splits = dict[str, Examples]
_RECORDED_PACKAGES = ("calib-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def build_method(config: Config, method: Method | None) -> Method:
    method = method or factories.build("method", config["method"])
    if method.needs_float32 and config["dtype"] != "float32":
        raise InputError(
            f"This method amplifies rounding errors, which {config['dtype']} can't spare. Set "
            "dtype to float32, or change the method's settings (for MIT, raise method.margin)."
        )
    return method


def build_splits(
    config: Config, data: Dataset | None, data_dir: epath.PathLike | None
) -> tuple[Dataset, Splits]:
    keys = config["data"]
    dataset = data or read_dataset(keys["name"], data_dir)
    sizes = {key: value for key, value in keys.items() if key.endswith("_size")}
    splits = split_dataset(dataset, split_seed=keys["split_seed"], **sizes)
    if "train" not in splits:
        raise InputError("data.train_size is 0. Raise it, or set it to None for all the data.")
    return dataset, splits


def describe_data(dataset: Dataset, splits: Splits) -> Config:
    """What config.json keeps of the data: enough to rebuild the model without it."""
    inputs = splits["train"].inputs
    mean, std = channel_moments(splits["train"])
    return {
        "name": dataset.name,
        "class_names": list(dataset.class_names),
        "input_shape": list(inputs.shape[1:]),
        "input_dtype": str(inputs.dtype),
        "mean": mean,
        "std": std,
        "sizes": {name: len(examples) for name, examples in splits.items()},
        "fingerprints": {name: examples.fingerprint() for name, examples in splits.items()},
    }


def describe_environment() -> Config:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        for found in importlib.metadata.distributions(name=package):  # none in a bare checkout
            versions[package] = found.version
    device = jax.devices()[0]
    devices = {"platform": device.platform, "kind": device.device_kind, "count": jax.device_count()}
    return {"versions": versions, "devices": devices}


def build_model(config: Config, described_data: Config, model: nn.Module | None) -> nn.Module:
    """The model, with the run's normalisation, precision and BatchNorm axis."""
    if model is None:
        num_classes = len(described_data["class_names"])
        model = factories.build("model", config["model"], num_classes=num_classes)
    changes: dict[str, Any] = {}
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


def build_loop(
    config: Config,
    model: nn.Module,
    method: Method,
    train: Examples,
    validation: EvaluationSource | None,
    num_classes: int,
    mesh: Mesh,
) -> Loop:
    if method.num_probes and validation is None:
        raise InputError(
            "This method learns from a validation set, and the run has none. Raise "
            "data.validation_size."
        )
    source = DeviceTrainingSource(
        train,
        num_classes,
        mesh,
        batch_size=config["batch_size"],
        seed=config["seed"],
        crop_padding=config["data"]["crop_padding"],
        flip=config["data"]["flip"],
        partners="partner" in method.needs,
    )
    schedule = build_schedule(config, source.steps_per_epoch)
    optimizer = factories.build("optimizer", config["optimizer"], learning_rate=schedule)
    info = data_info(train, num_classes, method.needs)
    num_steps = config["num_epochs"] * source.steps_per_epoch
    # This runs once, and optimising its random draws would take ten times as long as running them.
    initialize = jax.jit(
        functools.partial(init_state, model, method, optimizer, info, num_steps=num_steps),
        compiler_options={"xla_backend_optimization_level": 0},
    )
    state = initialize(seed=np.uint32(config["seed"]))
    return Loop(model, method, optimizer, state, mesh=mesh, source=source, validation=validation)


def require_even_shares(batch_size: int, method: Method, mesh: Mesh) -> None:
    multiple = mesh.size * method.batch_multiple
    if batch_size % multiple:
        cause = (
            f"the {mesh.size} devices don't divide it"
            if batch_size % mesh.size
            else f"this method splits each device's share into {method.batch_multiple} equal parts"
        )
        raise InputError(
            f"batch_size is {batch_size}, but {cause}. It is the global batch: use a multiple of "
            f"{multiple}, such as {batch_size + -batch_size % multiple}."
        )
