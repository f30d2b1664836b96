"""Opens a finished run, to predict with it or to score it again."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from etils import epath

from calib_jax import _devices
from calib_jax.data import Dataset
from calib_jax.errors import InputError
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment import building, extras, schema, scoring
from calib_jax.experiment.held_out import HeldOut
from calib_jax.models.calling import Variables
from calib_jax.runs import checkpoints
from calib_jax.runs.directory import HELD_OUT_SPLITS, RunDirectory

# What config.json records beside the config itself.
_RECORDS = ("dataset", "versions", "devices")


def load(output_dir: epath.PathLike, *, model: nn.Module | None = None) -> Predictor:
    """A finished run's model, with its class names and temperature.

    Pass `model` if the run was given one. A model named as `module:factory` is imported and
    called, so load only runs that you trust.
    """
    run = RunDirectory(output_dir)
    config, records = read_config(run)
    temperature = run.read_results().get("temperature")
    data = records["dataset"]
    return Predictor(
        *_restore(run, config, data, model),
        class_names=data["class_names"],
        temperature=temperature,
        input_shape=data["input_shape"],
        takes_pixels=data["input_dtype"] == "uint8",
    )


def evaluate_run(
    output_dir: epath.PathLike,
    config: Any = None,
    *,
    model: nn.Module | None = None,
    data: Dataset | None = None,
    data_dir: epath.PathLike | None = None,
) -> dict[str, Any]:
    """Scores a finished run's checkpoint, as `--eval_only` does, and adds to its results.

    Args:
      config: the run's own by default. Only its `evaluation` section may differ from that.
      model, data: needed if the run was given them.
      data_dir: by default, where the run found its data.
    """
    run, mesh = RunDirectory(output_dir), _devices.all_devices()
    stored, records = read_config(run)
    results = run.read_results()
    config = _with_new_evaluation(stored, config, run) | records
    if data is None and config["data"]["name"] is None:
        raise InputError(
            f"The run in {run.path} was given its data in Python. Pass it again, as in "
            "calib_jax.experiment.evaluate_run(output_dir, data=...)."
        )
    _, splits = building.build_splits(config, data, data_dir or records["dataset"]["data_dir"])
    if {name: x.fingerprint() for name, x in splits.items()} != records["dataset"]["fingerprints"]:
        raise InputError(
            f"This data is not what the run in {run.path} was trained and scored on. Give the "
            "--data_dir that it used."
        )
    extras.require_possible(config, splits)
    model, variables = _restore(run, config, records["dataset"], model)
    variables = _devices.replicate(variables, mesh)
    held_out = HeldOut(config, model, splits, mesh)
    predictions = held_out.predict(variables, HELD_OUT_SPLITS)
    return scoring.finish(run, config, held_out, variables, predictions, results)


def read_config(run: RunDirectory) -> tuple[schema.Config, schema.Config]:
    """The run's config, and the records stored beside it."""
    stored = run.read_config()
    records = {name: stored.pop(name) for name in _RECORDS}
    return schema.resolve(stored), records


def _with_new_evaluation(stored: schema.Config, config: Any, run: RunDirectory) -> schema.Config:
    if config is None:
        return stored
    config = schema.resolve(config)
    # The config can't speak for objects that were passed in its place.
    config |= {key: stored[key] for key in ("method", "model") if stored[key]["name"] is None}
    if stored["data"]["name"] is None:
        config["data"]["name"] = None
    if differences := schema.training_differences(stored, config):
        raise InputError(
            f"The run in {run.path} was trained with other settings: {'; '.join(differences)}. "
            "Only evaluation.* may change. Leave out --config to use the run's own."
        )
    return config


def _restore(
    run: RunDirectory, config: schema.Config, data: schema.Config, model: nn.Module | None
) -> tuple[nn.Module, Variables]:
    if model is None and config["model"]["name"] is None:
        raise InputError(
            f"The run in {run.path} was given its model in Python. Pass the same one as model=."
        )
    network = building.build_model(config, data, model)
    like = jax.eval_shape(
        lambda: network.init(jax.random.key(0), jnp.zeros((1, *data["input_shape"])), train=False)
    )
    return network, checkpoints.restore_variables(run.checkpoints, like)
