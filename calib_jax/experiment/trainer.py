"""Trains one config into one run directory."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import numpy as np
from etils import epath

from calib_jax._jax import multihost, placement
from calib_jax._utils.storage import Json
from calib_jax._utils.text import collecting_warnings
from calib_jax.config import user_modules, user_reads
from calib_jax.config.sections import Config
from calib_jax.data import Dataset
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError, Stopped
from calib_jax.evaluation import clean_splits
from calib_jax.experiment import lineage, preflight, provenance
from calib_jax.experiment.configuration import freeze, freeze_stored
from calib_jax.experiment.reports import text
from calib_jax.experiment.run_record import RunRecord
from calib_jax.methods.logit_adjustment import log_prior, with_logit_adjustment
from calib_jax.predictions.record import Predictions
from calib_jax.runs import checkpoints, environment
from calib_jax.runs.directory import RunDirectory
from calib_jax.runs.results import Results
from calib_jax.training import network_inputs, requirements
from calib_jax.training.assembly import build_loop
from calib_jax.training.epochs import Epochs
from calib_jax.training.linear_probe import LinearProbe
from calib_jax.types import Method


@multihost.together()
@environment.explaining_memory_errors()
def train(
    config: Any,
    output_dir: epath.PathLike,
    *,
    method: Method | None = None,
    model: nn.Module | None = None,
    data: Dataset | None = None,
    data_dir: epath.PathLike | None = None,
    download_data: bool = False,
    on_epoch: Callable[[dict[str, Any]], Any] | None = None,
) -> dict[str, Any]:
    """Trains a classifier on every device, evaluates it, and writes a run directory.

    SIGTERM or Ctrl-C saves a checkpoint and raises `calib_jax.errors.Stopped`.

    Args:
      config: as `calib_jax.get_config` returns it. It is copied, and never changed.
      output_dir: created if need be. If it holds a run of this config, that run is resumed or, if
        it has finished, its results are returned. Any other run in it is refused.
      method, model, data: objects to use in place of those that the config names. `model` is a
        Linen module, called as `model(x, train=...)` for logits.
      data_dir: the folder that holds the config's data set.
      download_data: whether to download that data set if it is missing.
      on_epoch: called after each epoch with its record, which is its line of metrics.jsonl. With
        several hosts, only the first calls it. If it raises an error, a checkpoint is saved.

    Returns:
      What results.json holds, such as `results["test/accuracy"]`.
    """
    config = freeze(config).with_objects(method=bool(method), model=bool(model), data=bool(data))
    run, mesh = RunDirectory(output_dir), placement.all_devices()
    multihost.require_same_everywhere(config.to_dict(), "config")
    preflight.require_outside_the_data(run, config, data_dir)
    if run.exists():
        config = preflight.as_begun(run.read_config(), config)

    with contextlib.ExitStack() as stack:
        warnings = stack.enter_context(collecting_warnings())
        origins = stack.enter_context(provenance.tracking(config, run))
        method = preflight.checked_method(config, method)
        callbacks = [on_epoch] if on_epoch else []
        if config.on_epoch:
            callbacks.append(user_modules.resolve_function("on_epoch", config.on_epoch))
        stack.enter_context(placement.deterministic(config.deterministic))
        stored = _claim(run, config, stack)
        is_finished = run.is_finished()
        if is_finished and not (
            data or multihost.on_first(lambda: preflight.names_other_data(stored, data_dir))
        ):
            return _already_finished(run, config, stored)
        requirements.require_even_shards(config, method, mesh.size)
        before, ancestry = stored.get("dataset"), lineage.Lineage(data, data_dir)
        view = network_inputs.view(config, model, before)
        inherited = ancestry.seen_by(origins.earlier_runs(), run if stored else None)
        run_data = RunData(
            config.data, mesh, data, data_dir, download_data, before, view, inherited=inherited
        )
        run_data.require_unchanged(run.path)
        if is_finished:
            return _already_finished(run, config, stored)

        def after_epoch(line: Json) -> None:
            record.update()
            ancestry.require_unseen(run_data, origins.earlier_runs())
            with user_reads.recording():  # and dropped, since callbacks don't alter training
                for callback in callbacks:
                    callback(line)

        parts = preflight.Parts(config, method, model, run_data, stored)
        is_fresh = not multihost.on_first(lambda: checkpoints.saved_steps(run.checkpoints))
        trainer = _trainer(config, method, parts, run, [after_epoch], is_fresh)
        record = RunRecord(run, config, parts.dataset, stored, origins, warnings)
        origins.require_unchanged(stored, has_checkpoint=not is_fresh)
        ancestry.require_unseen(run_data, origins.earlier_runs(stored.get("user_inputs")))
        if stored:
            run.add_missing_history(run_data.history_record)
            multihost.warn(list(preflight.unchecked_source_warnings(config, stored)))
        else:
            run_data.require_readable_held_out()
            stack.enter_context(run.create(record.content, run_data.history_record()))
        multihost.say(text.opening(config, parts.dataset, trainer.variables, run.path))
        multihost.warn([*environment.unused_gpu_warnings(), *parts.warnings])
        multihost.warn(preflight.unused_key_warnings(config))
        if stored:
            trainer.resume()
            clean_splits.require_kept_epochs(run, config, len(trainer.history))
        record.update()

        try:
            with parts.held_out.stop:
                trainer.train()
                names = {"probe_names": list(method.probe_names)} if method.probe_names else {}
                results = Results(values=trainer.outcome | names)
                predictions = trainer.predictions()
                run.write_predictions(predictions)
                parts.suite.run(parts.held_out, trainer.variables, predictions, run, results)
                record.update()
                return publish(run, record.content, results, predictions, run_data)
        except Stopped:
            multihost.say(
                f"Saved step {trainer.step}. To resume, run the same command again, with "
                f"--output_dir={run.path}"
            )
            raise


def publish(
    run: RunDirectory,
    record: Json,
    results: Results,
    predictions: Mapping[str, Predictions],
    data: RunData,
) -> Json:
    """Stores the results with their report, prints them, and returns them."""
    from calib_jax.experiment.reports import run_page

    multihost.on_first(
        lambda: run.publish(
            record, results, run_page.render(run, record, results, predictions, data), predictions
        )
    )
    multihost.say(f"\n{text.results_text(results, record['dataset'])}\nReport: {run.report}")
    return results.to_json()


def _trainer(
    config: Config,
    method: Method,
    parts: preflight.Parts,
    run: RunDirectory,
    callbacks: Sequence[Callable[[Json], Any]],
    is_fresh: bool,
) -> Epochs | LinearProbe:
    held_out, scorer, num_classes = (
        parts.held_out,
        parts.suite.scorer,
        len(parts.dataset["class_names"]),
    )
    offsets = np.zeros(num_classes)
    if config.data.balance == "logit_adjustment":
        offsets = log_prior(np.bincount(held_out.data.splits["train"].labels, None, num_classes))
        method = with_logit_adjustment(method, offsets)
    if config.probe.enabled:
        return LinearProbe(config, held_out, parts.dataset, scorer, run, callbacks, offsets)
    loop = build_loop(config, method, held_out, parts.dataset, is_fresh=is_fresh)
    return Epochs(config, loop, held_out, scorer, run, callbacks)


def _claim(run: RunDirectory, config: Config, stack: contextlib.ExitStack) -> Json:
    """Returns the run's config.json, or an empty dict for a new run. It locks an unfinished one."""
    if not run.exists():
        run.require_unused()
        return {}
    stored = run.read_config()
    remedy = "Runs are never overwritten or extended. Choose another --output_dir."
    preflight.require_same_training(run, stored, config, remedy)
    multihost.warn(list(provenance.change_warnings(run, stored, config)))
    if not run.is_finished():
        if config.keep_best and freeze_stored(stored).inference != config.inference:
            raise InputError(
                "keep_best compares epochs on validation, so inference.samples can't change until "
                "the run has finished. Resume with the old value, then use --eval_only."
            )
        stack.enter_context(run.locked())
    return stored


def _already_finished(run: RunDirectory, config: Config, stored: Json) -> Json:
    message = f"The run in {run.path} has already finished. Report: {run.report}"
    if config.scoring_sections() != freeze_stored(stored).scoring_sections():
        message += "\nIts evaluation keys differ from these. Add --eval_only to score it with them."
    if None in (config.method.name, config.model.name):
        message += (
            "\nObjects passed in Python aren't compared: a changed one needs a new directory."
        )
    multihost.say(message)
    return run.read_results().to_json()
