"""Trains one config into one run directory."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from etils import epath

from calib_jax._jax import multihost, placement
from calib_jax._utils.storage import Json
from calib_jax._utils.text import collecting_warnings
from calib_jax.config import user_reads
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.data import Dataset
from calib_jax.data.run_data import RunData
from calib_jax.data.unreadable import require_readable_held_out
from calib_jax.errors import InputError, Stopped
from calib_jax.experiment import assembly, environment, lineage, preflight, provenance
from calib_jax.experiment.hooks import Hook, Hooks
from calib_jax.experiment.reports import text
from calib_jax.experiment.starting_weights import load_starting_weights
from calib_jax.methods.logit_adjustment import log_prior, with_logit_adjustment
from calib_jax.predictions.record import Predictions
from calib_jax.runs.files import REPORT
from calib_jax.runs.results import Results
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training import checkpoints, requirements
from calib_jax.training.epochs import Epochs
from calib_jax.training.linear_probe import LinearProbe
from calib_jax.training.run_writer import RunWriter, find_run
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
    on_start: Hook | None = None,
    on_epoch: Hook | None = None,
    on_finish: Hook | None = None,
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
      on_start: called before the work of each launch, with a dict of the run's `name`, `seed`,
        `config` and `output_dir`.
      on_epoch: called after each epoch with its record, which is its line of metrics.jsonl. With
        several hosts, only the first calls it. If it raises an error, a checkpoint is saved.
      on_finish: called with the results, once they are stored.

    Returns:
      What results.json holds, such as `results["test/accuracy"]`.
    """
    config = freeze(config).with_objects(method=bool(method), model=bool(model), data=bool(data))
    if config.posthoc.name:
        raise InputError(
            "posthoc.name changes a finished run. Train without it, and then run `calib-jax score "
            f"RUN --config.posthoc.name={config.posthoc.name}`."
        )
    writer = RunWriter(output_dir)
    multihost.require_same_everywhere(config.to_dict(), "config")
    preflight.require_outside_the_data(writer.path, config, data_dir)
    if stored := find_run(output_dir):
        config = preflight.with_the_runs_defaults(config, stored)

    with contextlib.ExitStack() as stack:
        warnings = stack.enter_context(collecting_warnings())
        opened = stack.enter_context(user_reads.recording())
        origins = provenance.Provenance(config, writer.path, opened)
        method = preflight.checked_method(config, method)
        hooks = Hooks(config, on_start=on_start, on_epoch=on_epoch, on_finish=on_finish)
        stack.enter_context(placement.deterministic(config.deterministic))
        stored = _claim(writer, config, stack)
        finished = stored if stored and stored.is_finished else None
        if finished and not (data or preflight.names_other_data(finished, data_dir)):
            return already_finished(finished, config)
        requirements.require_even_shards(config, method, placement.all_devices().size)
        ancestry = lineage.Lineage(data, data_dir)
        inherited = ancestry.seen_by(origins.earlier_runs(), stored)
        run_data = assembly.build_data(
            config, stored, inherited, model, data, data_dir, download_data
        )
        if finished:
            return already_finished(finished, config)

        def after_epoch(line: Json) -> None:
            origins.update(writer, warnings)
            ancestry.require_unseen(run_data, origins.earlier_runs())
            hooks.epoch(line)

        parts = preflight.Parts(config, method, model, run_data, stored)
        is_fresh = not multihost.on_first(lambda: checkpoints.saved_steps(writer.checkpoints))
        trainer = _trainer(config, method, parts, writer, after_epoch, is_fresh)
        origins.begin(parts.dataset, stored)
        if stored:
            origins.require_unchanged(stored, has_checkpoint=not is_fresh)
            ancestry.require_unseen(run_data, origins.earlier_runs(stored.user_inputs))
            writer.add_missing_history(run_data.history_record)
            multihost.warn(list(preflight.unchecked_source_warnings(config, stored)))
        else:
            ancestry.require_unseen(run_data, origins.earlier_runs())
            require_readable_held_out(run_data)
            stack.enter_context(writer.create(origins.run, run_data.history_record()))
        multihost.say(text.opening(config, parts.dataset, trainer.variables, writer.path))
        multihost.warn([*environment.unused_gpu_warnings(), *parts.warnings])
        if stored:
            trainer.resume()
            preflight.require_kept_epochs(writer, config, len(trainer.history))
        origins.update(writer, warnings)
        hooks.start(writer.path)

        try:
            with parts.held_out.stop:
                trainer.train()
                names = {"probe_names": list(method.probe_names)} if method.probe_names else {}
                results = Results(values=trainer.outcome | names)
                predictions = trainer.predictions()
                writer.write_predictions(predictions)
                results = parts.suite.run(
                    parts.held_out, trainer.variables, predictions, writer, results
                )
                origins.update(writer, warnings)
                run = origins.run.replace(final_results=results)
                published = publish(writer, run, predictions, run_data)
        except Stopped:
            multihost.say(
                f"Saved step {trainer.step}. To resume, run the same command again, with "
                f"`output_dir='{writer.path}'`"
            )
            raise
        return hooks.finish(published)


def publish(
    writer: RunWriter, run: StoredRun, predictions: Mapping[str, Predictions], data: RunData
) -> Json:
    """Stores a finished run's results with their report, logs them, and returns them."""
    from calib_jax.experiment.reports import run_page, verdict

    found = verdict.of_run(run, predictions)
    multihost.on_first(lambda: writer.publish(run, run_page.render(run, found, data), predictions))
    summary = text.results_text(run.results, run.dataset) + (f"\n\n{found}" if found else "")
    multihost.say(f"\n{summary}\nReport: {run.path / REPORT}")
    return run.results.to_json()


def _trainer(
    config: Config,
    method: Method,
    parts: preflight.Parts,
    writer: RunWriter,
    callback: Callable[[Json], Any],
    is_fresh: bool,
) -> Epochs | LinearProbe:
    held_out, dataset = parts.held_out, parts.dataset
    offsets = np.zeros(len(dataset.class_names))
    if config.data.balance == "logit_adjustment":
        offsets = log_prior(np.bincount(held_out.data.splits["train"].labels, None, len(offsets)))
        method = with_logit_adjustment(method, offsets)
    shared = held_out, parts.suite.scorer, writer, callback
    if config.probe.enabled:
        model = held_out.classifier.model
        return LinearProbe(
            config.probe,
            *shared,
            seed=config.seed,
            starting_weights=functools.partial(load_starting_weights, config, model, dataset),
            offsets=offsets,
            is_balanced=config.data.balance == "sampling",
        )
    loop = assembly.build_loop(config, method, held_out, dataset, is_fresh=is_fresh)
    kept_epochs, is_swa = config.earlier_kept_epochs, config.averaging.name == "swa"
    return Epochs(config, loop, *shared, kept_epochs=kept_epochs, is_swa=is_swa)


def _claim(writer: RunWriter, config: Config, stack: contextlib.ExitStack) -> StoredRun | None:
    """Returns the stored run, or None for a new one. It locks an unfinished one."""
    if not (run := find_run(writer.path)):
        writer.require_unused()
        return None
    remedy = "Runs are never overwritten or extended. Choose another `output_dir`."
    if run.sources:
        raise InputError(f"{run.path} already holds a scored run. {remedy}")
    preflight.require_same_training(run, config, remedy)
    multihost.warn(list(provenance.change_warnings(run, config)))
    if run.is_finished:
        return run
    if config.keep_best and freeze(run.config).inference != config.inference:
        raise InputError(
            "keep_best compares epochs on validation, so inference.samples can't change until the "
            "run has finished. Resume with the old value, and then score it again."
        )
    stack.enter_context(writer.locked())
    return find_run(writer.path)  # another launch may have finished it before the lock was taken


def already_finished(run: StoredRun, config: Config) -> Json:
    message = f"The run in {run.path} has already finished. Report: {run.path / REPORT}"
    if config.scoring_sections() != freeze(run.config).scoring_sections():
        message += (
            "\nIts evaluation keys differ from these. To score it with them, use "
            "`calib-jax train --eval_only` or calib_jax.experiment.evaluate_run."
        )
    if None in (config.method.name, config.model.name) and not run.sources:
        message += (
            "\nObjects passed in Python aren't compared: a changed one needs a new directory."
        )
    multihost.say(message)
    return run.results.to_json()
