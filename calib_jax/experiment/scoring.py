"""Makes a run directory from a predictor, without training."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
from etils import epath

from calib_jax._jax import multihost, placement
from calib_jax._utils.storage import Json
from calib_jax._utils.text import collecting_warnings
from calib_jax.config import user_modules, user_reads
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.data import Dataset
from calib_jax.data.history import History
from calib_jax.data.run_data import RunData
from calib_jax.data.unreadable import require_readable_held_out
from calib_jax.errors import InputError, Stopped
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.experiment import (
    assembly,
    composition,
    environment,
    input_fingerprints,
    lineage,
    network_inputs,
    preflight,
)
from calib_jax.experiment.hooks import Hook, Hooks
from calib_jax.experiment.reports import text
from calib_jax.experiment.sources import Sources
from calib_jax.experiment.suite import Suite
from calib_jax.experiment.trainer import already_finished, publish
from calib_jax.models import onnx_models
from calib_jax.models.composites import Ensemble
from calib_jax.models.forward_pass import Variables
from calib_jax.posthoc.classifier import PosthocClassifier
from calib_jax.posthoc.contract import FittingData, PerBatch, Source
from calib_jax.predictions.record import Predictions
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.results import Results
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training import checkpoints
from calib_jax.training.run_writer import RunWriter, find_run


@multihost.together()
@environment.explaining_memory_errors()
def score(
    sources: Any,
    output_dir: epath.PathLike,
    config: Any = None,
    *,
    model: nn.Module | None = None,
    data: Dataset | None = None,
    data_dir: epath.PathLike | None = None,
    download_data: bool = False,
    on_start: Hook | None = None,
    on_finish: Hook | None = None,
) -> dict[str, Any]:
    """Evaluates a predictor as `train` would, with a temperature of its own, and writes a run.

    Args:
      sources: a finished run, an .onnx file, or a function from float32 `[N, H, W, C]` images in
        [0, 1] to `[N, K]` logits, as an object or as "module:function". A list is an ensemble.
      output_dir: created if need be. If it holds a run of these sources, that run is resumed or, if
        it has finished, its results are returned. One whose source has changed is refused.
      config: for runs, the keys to change among `posthoc`, `evaluation` and `inference`, as in
        `{"posthoc": {"name": "tta"}}`. Other sources need a config that names the data.
      model, data: the objects that the runs were given in Python, if any. `data` also replaces the
        data set for other sources.
      data_dir: by default, where the first run found its data.
      download_data: whether to download data that is missing.
      on_start, on_finish: as for `train`.

    Returns:
      What results.json holds, such as `results["test/calibrated_ece"]`.
    """
    sources, writer = Sources.open(sources), RunWriter(output_dir)
    config, passed = sources.config(config, has_data=bool(data)), sources.function or model
    multihost.require_same_everywhere(config.to_dict(), "config")
    preflight.require_outside_the_data(writer.path, config, data_dir)
    for run in sources.runs:
        composition.announce(run, model, [config.data.name, *config.evaluation.references()])

    with contextlib.ExitStack() as stack:
        warnings = stack.enter_context(collecting_warnings())
        stack.enter_context(placement.deterministic(config.deterministic))
        hooks = Hooks(config, on_start=on_start, on_finish=on_finish)
        stored = _claim(writer, config, sources, stack)
        if stored and stored.is_finished:
            _require_same_predictor(stored, passed)
            if data or preflight.names_other_data(stored, data_dir):
                _data(config, sources, stored, data, data_dir, download_data)
            return already_finished(stored, config)

        run_data, dataset = _data(config, sources, stored, data, data_dir, download_data)
        is_saved = stored and multihost.on_first(
            lambda: checkpoints.saved_steps(writer.checkpoints)
        )
        with user_reads.recording() as opened:
            if stored and is_saved:
                classifier, variables = composition.restore(stored, config, passed, config.weights)
            else:
                classifier = composition.compose(config, dataset, sources.records, passed)
            suite = Suite(config, run_data, classifier)
            held_out = suite.held_out(classifier)
            multihost.say(text.scoring_opening(config, dataset, sources.records, writer.path))
            if not is_saved:
                require_readable_held_out(run_data)
                variables = _variables(held_out, config, dataset, sources, model)

        launch = {"config": config.to_dict(), "dataset": dataset, **environment.describe()}
        if stored and is_saved:
            run = stored.replace(**launch)
        else:
            launch |= _fingerprints(config, sources, opened)
            run = StoredRun(path=writer.path, sources=sources.records, **launch)
            if not stored:
                stack.enter_context(writer.create(run, _history(run_data, sources, data)))
        multihost.on_first(lambda: writer.update(run))
        if not is_saved:
            if len(sources.runs) == 1:  # the features are the same
                writer.copy_detector(sources.runs[0])
            checkpoints.write_weights(run, config.weights, variables)
        hooks.start(writer.path)

        try:
            with held_out.stop:
                results = writer.read_progress() or Results(values=_fitted(config, variables))
                variables = placement.replicate(variables, run_data.mesh)
                predictions = _predictions(held_out, variables, config, sources)
                writer.write_predictions(predictions)
                results = suite.run(
                    held_out, variables, predictions, writer, results, keeps_progress=True
                )
                run = run.with_warnings(warnings).replace(final_results=results)
                published = publish(writer, run, predictions, run_data)
        except Stopped:
            multihost.say("Finished evaluations are saved. To resume, run the same command again.")
            raise
        return hooks.finish(published)


def _claim(
    writer: RunWriter, config: Config, sources: Sources, stack: contextlib.ExitStack
) -> StoredRun | None:
    """Returns the stored run, or None for a new one. It locks an unfinished one."""
    if not (run := find_run(writer.path)):
        writer.require_unused()
        return None
    remedy = "Runs are never overwritten. Choose another `output_dir`."
    if not run.sources:
        raise InputError(f"{run.path} already holds a trained run. {remedy}")
    if changes := sources.changes_since(run):
        raise composition.changed_source(run, changes)
    preflight.require_same_training(run, config, remedy)
    preflight.require_same_samples(run, config)
    if run.is_finished:
        return run
    if edited := _edited(run):
        raise composition.changed_source(run, edited)
    stack.enter_context(writer.locked())
    return find_run(writer.path)  # another launch may have finished it before the lock was taken


def _edited(run: StoredRun) -> list[str]:
    """The user's code and files that differ from those that the run began with."""
    code = user_modules.changed(run.user_code, user_modules.fingerprints(run.user_code))
    return code + multihost.on_first(lambda: input_fingerprints.changed(run.user_inputs))


def _require_same_predictor(run: StoredRun, passed: Any) -> None:
    """An edit that leaves a finished run's logits as they were is only warned of."""
    config = freeze(run.config)
    composition.restore(run, config, passed, config.weights)
    advice = "To score the new version, choose another `output_dir`."
    multihost.warn([f"{x} has changed since {run.path} was scored. {advice}" for x in _edited(run)])


def _data(
    config: Config,
    sources: Sources,
    stored: StoredRun | None,
    data: Dataset | None,
    data_dir: epath.PathLike | None,
    download: bool,
) -> tuple[RunData, DataRecord]:
    """A run's own splits, or new ones for an outside model, with their description."""
    like = sources.runs[0] if sources.runs else stored
    if like:
        preflight.require_passed_data(like, data)
    data_dir = data_dir or (stored.dataset.data_dir if stored else None)
    inherited = lineage.inherited_by(like) if like else None
    run_data = assembly.build_data(config, like, inherited, None, data, data_dir, download)
    if like:
        kept = network_inputs.with_normalization(config, None, run_data.description, like.dataset)
        return run_data, kept
    return run_data, network_inputs.for_an_outside_model(run_data.description)


def _variables(
    held_out: HeldOut,
    config: Config,
    dataset: DataRecord,
    sources: Sources,
    model: nn.Module | None,
) -> Variables:
    """The sources' weights, and what the post-hoc method fits."""
    classifier, each = held_out.classifier, []
    for run in sources.runs:
        own = freeze(run.config)
        each.append(composition.restore(run, own, model, own.weights)[1])
    variables = each[0] if len(each) == 1 else Ensemble.joined(each)
    if config.posthoc.name:
        assert isinstance(classifier, PosthocClassifier)
        multihost.say(f"Fitting {config.posthoc.name}")
        splits = held_out.data.splits
        compute = functools.partial(_in_chunks, held_out, classifier.source, variables)
        data = FittingData({name: x.labels for name, x in splits.items()}, compute)
        variables = classifier.fitted(variables, data)
    variables = composition.with_probe(classifier, variables, config, dataset, sources.records)
    if classifier.is_traceable:  # so that nothing is stored of a predictor that can't run
        inputs = jax.ShapeDtypeStruct((1, *dataset.input_shape), "float32")
        jax.eval_shape(classifier.logits, variables, inputs)
    return variables


def _in_chunks(
    held_out: HeldOut, source: Any, variables: Variables, function: PerBatch, split: str
) -> Iterator[Any]:
    compute = held_out.as_pass(lambda own, images: function(Source(source, own), images))
    variables = placement.replicate(variables, held_out.data.mesh)
    return held_out.in_chunks(compute, variables, held_out.data.splits[split])


def _predictions(
    held_out: HeldOut, variables: Variables, config: Config, sources: Sources
) -> dict[str, Predictions]:
    """A run that is scored as it is, on data known to be the same, has saved them already."""
    if len(sources.runs) == jax.process_count() == 1 and not config.posthoc.name:
        run, splits = sources.runs[0], list(held_out.sources)
        if run.dataset.full_fingerprints and run.saved_splits() == splits:
            saved = {split: run.load_predictions(split) for split in splits}
            if all(x.num_samples == config.inference.samples for x in saved.values()):
                return {split: held_out.of_split(split, x.logits) for split, x in saved.items()}
    return held_out.predict(variables)


def _fitted(config: Config, variables: Variables) -> Json:
    """The single numbers in the post-hoc method's state, as results."""
    state = variables.get("posthoc", {}) if config.posthoc.name else {}
    return {f"posthoc/{name}": x.item() for name, x in state.items() if not x.ndim}


def _fingerprints(config: Config, sources: Sources, opened: user_reads.Opened) -> Json:
    """Of the code and the files that the run depends on, and doesn't hold."""
    references = list(composition.references(config, sources.records, with_models=False))
    paths = input_fingerprints.read_by(user_modules.opened_on_import(references))
    paths |= input_fingerprints.read_by(opened)
    paths = paths.union(
        input_fingerprints.named_in(config.posthoc.to_dict()),
        *(onnx_models.files_of(x["name"]) for x in sources.records if x["kind"] == "onnx"),
        *(run.user_inputs for run in sources.runs if run.sources),
    )
    return {
        "user_code": user_modules.fingerprints(references),
        "user_inputs": multihost.on_first(lambda: input_fingerprints.fingerprints(paths)),
        "starting_weights": {},
    }


def _history(run_data: RunData, sources: Sources, data: Dataset | None) -> Json:
    """A run that learns from this one must avoid what any of the sources has seen."""
    record = run_data.history_record()
    others = [str(x.path) for i, x in enumerate(sources.runs) if i or x.sources]
    if seen := lineage.Lineage(data, run_data.data_dir).seen_by(others):
        record["own"] = History.merged([History.from_json(record["own"]), seen]).to_json()
    return record
