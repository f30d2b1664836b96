"""Trains one config into one run directory."""

import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from etils import epath

from calib_jax import _devices
from calib_jax.data import Dataset
from calib_jax.errors import DivergenceError
from calib_jax.evaluation import scores
from calib_jax.experiment import building, extras, schema, scoring
from calib_jax.experiment.held_out import HeldOut
from calib_jax.reports import text
from calib_jax.runs import checkpoints
from calib_jax.runs.directory import HELD_OUT_SPLITS, Record, RunDirectory
from calib_jax.runs.predictions import Predictions
from calib_jax.training import TrainState
from calib_jax.training.loop import Loop
from calib_jax.training.progress import Progress
from calib_jax.types import Method


def train(
    config: Any,
    output_dir: epath.PathLike,
    *,
    method: Method | None = None,
    model: nn.Module | None = None,
    data: Dataset | None = None,
    data_dir: epath.PathLike | None = None,
) -> dict[str, Any]:
    """Trains on every device, writes the run directory, and returns what results.json holds.

    Args:
      config: as `calib_jax.get_config` returns it.
      output_dir: made if need be. One that already holds a run is refused.
      method, model, data: used in place of those that the config names. `model` is a Linen
        module called as `model(x, train=...)` for logits.
      data_dir: where the files of the config's data set lie.
    """
    config = schema.resolve(config)
    run, mesh = RunDirectory(output_dir), _devices.all_devices()
    run.require_unused()
    # A name of None records that the object itself was passed.
    config |= {key: {"name": None} for key, x in (("method", method), ("model", model)) if x}
    if data is not None:
        config["data"]["name"] = None
    method = building.build_method(config, method)
    building.require_even_shares(config["batch_size"], method, mesh)
    dataset, splits = building.build_splits(config, data, data_dir)
    extras.require_possible(config, splits)
    config |= building.describe_environment()
    config["dataset"] = building.describe_data(dataset, splits)
    config["dataset"]["data_dir"] = data_dir and str(epath.Path(data_dir).expanduser().resolve())
    model = building.build_model(config, config["dataset"], model)
    held_out = HeldOut(config, model, splits, mesh)
    validation, num_classes = held_out.sources.get("validation"), len(dataset.class_names)
    loop = building.build_loop(
        config, model, method, splits["train"], validation, num_classes, mesh
    )

    run.create(config)
    print(_opening(config, loop.state, run), flush=True)
    with run.open_log() as log:
        predictions, adapted = _run_epochs(config, loop, held_out, run, log)
    training = {k: v for k, v in vars(loop.state).items() if k not in ("params", "model_state")}
    checkpoints.save(
        run.checkpoints, int(loop.state.step), variables=loop.state.variables, training=training
    )
    run.write_predictions(predictions)
    if method.probe_names:
        adapted["probe_names"] = list(method.probe_names)
    return scoring.finish(run, config, held_out, loop.state.variables, predictions, adapted)


def _run_epochs(
    config: schema.Config,
    loop: Loop,
    held_out: HeldOut,
    run: RunDirectory,
    log: Callable[[Record], None],
) -> tuple[dict[str, Predictions], Record]:
    """Returns the final predictions, and the info from the method's last `adapt`."""
    num_epochs, kept = config["num_epochs"], scoring.earlier_kept_epochs(config)
    with Progress(int(loop.state.num_steps)) as progress:
        for epoch in range(1, num_epochs + 1):
            started = time.perf_counter()
            record = {"epoch": epoch, **loop.train_epoch(progress.advance)}
            adapted = loop.adapt()
            names = HELD_OUT_SPLITS if epoch in kept or epoch == num_epochs else ["validation"]
            predictions = held_out.predict(loop.state.variables, names)
            if not all(np.isfinite(p.logits.max(axis=1)).all() for p in predictions.values()):
                raise DivergenceError.at(
                    record["step"], "The network's output stopped being finite"
                )
            if epoch in kept:
                run.write_predictions(predictions, epoch)
            if validation := predictions.get("validation"):
                scored = scores.score(
                    validation.logits, validation.labels, **schema.binning(config)
                )
                record |= scores.prefixed("validation", scored)
            record |= {**adapted, "seconds": time.perf_counter() - started}
            log(record)
            progress.write(text.epoch_line(record, num_epochs))
    return predictions, adapted


def _opening(config: schema.Config, state: TrainState, run: RunDirectory) -> str:
    devices, batch_size = jax.devices(), config["batch_size"]
    method, model = (config[key]["name"] or f"your {key}" for key in ("method", "model"))
    if isinstance(augmentation := config["method"].get("augmentation"), dict):
        method += f" ({augmentation['name']})"
    sizes = ", ".join(f"{n:,} {name}" for name, n in reversed(config["dataset"]["sizes"].items()))
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    batches = f"Batch {batch_size} on {len(devices)} x {devices[0].device_kind}, {config['dtype']}"
    if "batch_stats" in state.model_state:
        group = batch_size if config["sync_batch_norm"] else batch_size // len(devices)
        batches += f"; BatchNorm over {group} examples"
    return (
        f"Training {method} on {config['dataset']['name']} ({sizes})\n"
        f"Network: {model}, {parameters:,} parameters. {batches}.\n"
        f"Run directory: {run.path}"
    )
