"""Trains one config into one run directory."""

import contextlib
from typing import Any

import flax.linen as nn
import jax
from etils import epath

from calib_jax import _devices, _files, _hosts
from calib_jax.data import Dataset
from calib_jax.data.intensities import describe
from calib_jax.data.readers.folders import listed
from calib_jax.errors import InputError, Stopped
from calib_jax.experiment import agreement, building, extras, schema, scoring
from calib_jax.experiment.epochs import Epochs
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.run_data import RunData
from calib_jax.runs import checkpoints
from calib_jax.runs.directory import HELD_OUT_SPLITS, RunDirectory
from calib_jax.training import TrainState
from calib_jax.training.preemption import StopRequest
from calib_jax.types import Method


def train(
    config: Any,
    output_dir: epath.PathLike,
    *,
    method: Method | None = None,
    model: nn.Module | None = None,
    data: Dataset | None = None,
    data_dir: epath.PathLike | None = None,
    download_data: bool = False,
) -> dict[str, Any]:
    """Trains on every device, writes the run directory, and returns what results.json holds.

    SIGTERM or Ctrl-C saves a checkpoint and raises `calib_jax.errors.Stopped`.

    Args:
      config: as `calib_jax.get_config` returns it.
      output_dir: made if need be. A run of this config in it is resumed or, if it has finished,
        gives its results. Any other run is refused.
      method, model, data: used in place of those that the config names. `model` is a Linen
        module called as `model(x, train=...)` for logits.
      data_dir: where the files of the config's data set lie.
      download_data: fetch those files if they are missing.
    """
    config = schema.resolve(config)
    run, mesh = RunDirectory(output_dir), _devices.all_devices()
    # A name of None records that the object itself was passed.
    config |= {key: {"name": None} for key, x in (("method", method), ("model", model)) if x}
    if data is not None:
        config["data"]["name"] = None
    agreement.require_same_on_every_host(config, "config")
    method = building.build_method(config, method)
    _require_apart(run, config, data_dir)

    with contextlib.ExitStack() as stack:
        stored, results = _hosts.on_first(lambda: _claim(run, config, stack))
        if results and not (data or _hosts.on_first(lambda: names_other_data(stored, data_dir))):
            return _already_finished(run, config, stored, results)
        building.require_even_shares(config, method, mesh)
        data_dir = data_dir or (stored and stored["dataset"]["data_dir"])
        run_data = RunData(config, mesh, data, data_dir, download_data, stored.get("dataset"))
        agreement.require_same_data(run_data, stored, run)
        if results:
            return _already_finished(run, config, stored, results)
        if not stored:
            run_data.require_readable_held_out()
        planned, stop = extras.plan(config, run_data), StopRequest()
        config |= {**building.describe_environment(), "dataset": run_data.description}
        model = building.build_model(config, run_data.description, model)
        held_out = HeldOut(model, run_data, config["evaluation"]["batch_size"], stop)
        is_fresh = not _hosts.on_first(lambda: checkpoints.saved_steps(run.checkpoints))
        loop = building.build_loop(config, method, held_out, is_fresh)
        epochs = Epochs(config, loop, held_out, run)

        if not stored:
            _hosts.on_first(lambda: stack.enter_context(run.create(config)))
        _hosts.say(_opening(config, loop.state, run))
        if stored:
            epochs.resume()
            _hosts.on_first(lambda: scoring.require_kept_epochs(run, config, len(epochs.history)))
        try:
            with stop:
                epochs.train()
                variables, known = epochs.variables, epochs.outcome
                if method.probe_names:
                    known["probe_names"] = list(method.probe_names)
                predictions = held_out.predict(variables, HELD_OUT_SPLITS)
                if _hosts.is_first():
                    run.write_predictions(predictions)
                return scoring.finish(run, config, held_out, variables, predictions, planned, known)
        except Stopped:
            _hosts.say(
                f"Saved step {int(loop.state.step)}. To go on, run the same command again, with "
                f"--output_dir={run.path}"
            )
            raise


def _claim(
    run: RunDirectory, config: schema.Config, stack: contextlib.ExitStack
) -> tuple[schema.Config, _files.Json]:
    """The stored config and results, each empty if there is none. An unfinished run is locked."""
    if not run.exists():
        run.require_unused()
        return {}, {}
    stored = run.read_config()
    if differences := schema.training_differences(schema.without_records(stored), config):
        raise InputError(
            f"{run.path} already holds a run with other settings: {'; '.join(differences)}. Runs "
            "are never overwritten or extended. Choose another --output_dir."
        )
    if not run.is_finished():
        stack.enter_context(run.locked())
    return stored, run.read_results() if run.is_finished() else {}


def names_other_data(stored: schema.Config, data_dir: epath.PathLike | None) -> bool:
    return data_dir is not None and str(_files.absolute(data_dir)) != stored["dataset"]["data_dir"]


def _require_apart(
    run: RunDirectory, config: schema.Config, data_dir: epath.PathLike | None
) -> None:
    if (
        config["data"]["name"] == "custom"
        and data_dir
        and run.path.is_relative_to(_files.absolute(data_dir))
    ):
        raise InputError(
            f"The run directory {run.path} is inside --data_dir, where it would count as a class. "
            "Give an --output_dir outside it."
        )


def _already_finished(
    run: RunDirectory, config: schema.Config, stored: schema.Config, results: _files.Json
) -> _files.Json:
    message = f"The run in {run.path} has already finished. Report: {run.report}"
    if config["evaluation"] != schema.without_records(stored)["evaluation"]:
        message += "\nIts evaluation keys differ from these. Add --eval_only to score it with them."
    if None in (config["method"]["name"], config["model"]["name"]):
        message += (
            "\nObjects passed in Python aren't compared: a changed one needs a new directory."
        )
    _hosts.say(message)
    return {"format_version": _files.FORMAT_VERSION, **results}


def _opening(config: schema.Config, state: TrainState, run: RunDirectory) -> str:
    devices, batch_size, data = jax.devices(), config["batch_size"], config["dataset"]
    method, model = (config[key]["name"] or f"your {key}" for key in ("method", "model"))
    if isinstance(augmentation := config["method"].get("augmentation"), dict):
        method += f" ({augmentation['name']})"
    sizes = ", ".join(f"{n:,} {name}" for name, n in reversed(data["sizes"].items()))
    shape, names = " x ".join(map(str, data["input_shape"])), data["class_names"]
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    batches = f"Batch {batch_size} on {len(devices)} x {devices[0].device_kind}"
    batches += f" of {jax.process_count()} hosts" * (jax.process_count() > 1)
    batches += f", {config['dtype']}"
    if "batch_stats" in state.model_state:
        pooled = len(devices) if config["sync_batch_norm"] else 1
        batches += f"; BatchNorm over {pooled * building.slice_size(config, len(devices))} examples"
    window = (data["preprocessing"] or {}).get("intensity_range")
    scaling = f"Deep images are scaled to 8 bits over {describe(window)}.\n" if window else ""
    return (
        f"Training {method} on {data['name']} ({sizes})\n"
        f"Inputs: {shape}, in {len(names):,} classes: {listed(names)}.\n"
        f"{scaling}Network: {model}, {parameters:,} parameters. {batches}.\n"
        f"Run directory: {run.path}"
    )
