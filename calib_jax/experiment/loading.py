"""Opens a finished run, to predict with it or to score it again."""

import contextlib
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from calib_jax import _checks, _devices, _hosts
from calib_jax.data import Dataset
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment import agreement, building, extras, schema, scoring
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.run_data import RunData
from calib_jax.models.calling import Variables
from calib_jax.runs import checkpoints
from calib_jax.runs.directory import HELD_OUT_SPLITS, RunDirectory
from calib_jax.training.preemption import StopRequest


def load(
    output_dir: epath.PathLike,
    *,
    model: nn.Module | None = None,
    max_image_pixels: int | None = None,
) -> Predictor:
    """A finished run's model, with its preprocessing, class names and temperature.

    Pass `model` if the run was given one. A model named as `module:factory` is imported and
    called, so load only runs that you trust. `max_image_pixels` replaces the run's limit on the
    size of an image file.
    """
    run = RunDirectory(output_dir)
    stored = run.read_config()
    config, data = schema.without_records(stored), stored["dataset"]
    temperature = run.read_results().get("temperature")
    limit = config["data"]["max_image_pixels"] if max_image_pixels is None else max_image_pixels
    _checks.integer("max_image_pixels", limit, at_least=1)
    view = data["preprocessing"] and Preprocessing.from_stored(data["preprocessing"])
    network, like = _network(run, config, data, model)
    return Predictor(
        network,
        _final_variables(run, config, data, like),
        class_names=data["class_names"],
        temperature=temperature,
        input_shape=data["input_shape"],
        takes_pixels=data["input_dtype"] == "uint8",
        preprocessing=view and view.replace(max_pixels=limit),
    )


def evaluate_run(
    output_dir: epath.PathLike,
    config: Any = None,
    *,
    model: nn.Module | None = None,
    data: Dataset | None = None,
    data_dir: epath.PathLike | None = None,
    download_data: bool = False,
) -> dict[str, Any]:
    """Scores a finished run's checkpoint, as `--eval_only` does, and adds to its results.

    Args:
      config: the run's own by default. Only keys that don't alter training may differ from that.
      model, data: needed if the run was given them.
      data_dir: by default, where the run found its data.
      download_data: fetch data that is missing.
    """
    run, mesh = RunDirectory(output_dir), _devices.all_devices()
    stored = _hosts.on_first(run.read_config)
    described, before = stored["dataset"], schema.without_records(stored)
    config = _with_new_evaluation(before, config, run)
    agreement.require_same_on_every_host(config, "config")
    if data is None and config["data"]["name"] is None:
        raise InputError(
            f"The run in {run.path} was given its data in Python. Pass it again, as in "
            "calib_jax.experiment.evaluate_run(output_dir, data=...)."
        )
    with contextlib.ExitStack() as stack:
        _hosts.on_first(lambda: stack.enter_context(run.locked()))
        results = _hosts.on_first(run.read_results)
        _hosts.on_first(lambda: scoring.require_kept_epochs(run, config, config["num_epochs"]))
        run_data = RunData(
            config, mesh, data, data_dir or described["data_dir"], download_data, described
        )
        agreement.require_same_data(run_data, stored, run)
        planned = extras.plan(config, run_data, before["evaluation"])
        network, like = _network(run, config, described, model)
        _hosts.on_first(lambda: like.update(_final_variables(run, config, described, like)))
        variables = _devices.replicate(_hosts.arrays_of_first(like), mesh)
        stop = stack.enter_context(StopRequest())
        held_out = HeldOut(network, run_data, config["evaluation"]["batch_size"], stop)
        predictions = held_out.predict(variables, HELD_OUT_SPLITS)
        _hosts.on_first(
            lambda: agreement.require_same_predictions(predictions, run_data, stored, run)
        )
        results = extras.without_outdated(results, config, before["evaluation"])
        config = stored | config
        return scoring.finish(run, config, held_out, variables, predictions, planned, results)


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


def _network(
    run: RunDirectory, config: schema.Config, data: schema.Config, model: nn.Module | None
) -> tuple[nn.Module, Variables]:
    """The run's network, and zeros in the shape of its variables."""
    if model is None and config["model"]["name"] is None:
        raise InputError(
            f"The run in {run.path} was given its model in Python. Pass the same one as model=."
        )
    network = building.build_model(config, data, model)
    like = jax.eval_shape(
        lambda: network.init(jax.random.key(0), jnp.zeros((1, *data["input_shape"])), train=False)
    )
    return network, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), dict(like))


def _final_variables(
    run: RunDirectory, config: schema.Config, data: schema.Config, like: Variables
) -> Variables:
    """Never an earlier checkpoint's: the temperature and the results belong to the last."""
    step = config["num_epochs"] * (data["sizes"]["train"] // config["batch_size"])
    item = "best" if config["keep_best"] else "variables"
    return checkpoints.restore(run.checkpoints, step, {item: like})[0][item]
