"""Opens a finished run, to predict with it or to score it again."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import flax.linen as nn
from etils import epath

from calib_jax._jax import multihost, placement
from calib_jax._utils import checks, text
from calib_jax.audit.calibration import with_unfamiliar_rate
from calib_jax.audit.request import Request, Settings
from calib_jax.audit.run_rule import rule_of_run
from calib_jax.config import user_modules
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.data import Dataset
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError
from calib_jax.evaluation import clean_splits
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment import assembly, environment, lineage, preflight
from calib_jax.experiment.stored_detector import detector_of
from calib_jax.experiment.suite import Suite
from calib_jax.experiment.trainer import publish
from calib_jax.models import Classifier, from_config
from calib_jax.models.forward_pass import Variables
from calib_jax.runs.scoring import BIASES
from calib_jax.runs.stored_run import StoredRun
from calib_jax.serving import Rule
from calib_jax.training import checkpoints
from calib_jax.training.run_writer import RunWriter, open_run


def load(
    output_dir: epath.PathLike,
    *,
    model: nn.Module | None = None,
    max_image_pixels: int | None = None,
    weights: str | None = None,
    load_calibrator: epath.PathLike | None = None,
    unfamiliar_rate: float | None = None,
) -> Predictor:
    """Loads a finished run's model, with its preprocessing, class names and temperature.

    If the run names its model as `module:factory`, that is imported and called, so load only runs
    that you trust.

    Args:
      output_dir: the run directory.
      model: the Linen module, if the run was given one in Python.
      max_image_pixels: replaces the run's limit on the size of an image file.
      weights: "last", "best" or "averaged". The default is those that the run's results describe.
        The temperature was fitted to those, so any others get none.
      load_calibrator: a file from `calib-jax evaluate --save_calibrator`, whose rule replaces the
        run's temperature. One that was fitted for another model or other classes is refused.
      unfamiliar_rate: the fraction of familiar images that `classify` may flag as unfamiliar. The
        default is the rule's, or 0.05. With 0, nothing is flagged.

    Returns:
      A `Predictor`.
    """
    run = open_run(output_dir)
    config, dataset, results = freeze(run.config), run.dataset, run.results
    limit = config.data.max_image_pixels if max_image_pixels is None else max_image_pixels
    checks.integer("max_image_pixels", limit, at_least=1)
    user_modules.announce([] if model else [config.model.name], run.path)
    classifier, variables = _restore(run, config, model, weights or config.weights)
    view = Preprocessing(**dataset.preprocessing) if dataset.preprocessing else None
    is_calibrated = classifier.weights == config.weights
    if load_calibrator and not is_calibrated:
        raise InputError(
            f"A calibrator is for the run's {config.weights} weights, which its predictions came "
            "from. Leave out `weights` or `load_calibrator`."
        )
    predictor = Predictor(
        classifier,
        variables,
        class_names=dataset.class_names,
        temperature=results.values.get("temperature") if is_calibrated else None,
        biases=results.values.get(BIASES) if is_calibrated else None,
        input_shape=dataset.input_shape,
        takes_pixels=dataset.input_dtype == "uint8",
        preprocessing=view and view.replace(max_pixels=limit),
        find_detector=functools.partial(detector_of, run, classifier, variables, model),
    )
    request = Request(unfamiliar_rate=unfamiliar_rate)
    if not load_calibrator:
        return _with_own_temperature(predictor, request)
    request = request.replace(load_calibrator=Path(load_calibrator))
    return with_audited_rule(predictor, run, request, Settings())


def with_audited_rule(
    predictor: Predictor, run: StoredRun, request: Request, settings: Settings
) -> Predictor:
    """With the rule that `calib-jax evaluate RUN` shows for the same request."""
    is_plain = request.replace(unfamiliar_rate=None) == Request()
    if is_plain and not {"validation", "calibration"} & {*run.saved_splits()}:
        return _with_own_temperature(predictor, request)  # its predictions may have been removed
    return predictor.with_rule(rule_of_run(run, request, settings))


def _with_own_temperature(predictor: Predictor, request: Request) -> Predictor:
    return predictor.with_rule(Rule(with_unfamiliar_rate(predictor.calibrator, request)))


@multihost.together()
@environment.explaining_memory_errors()
def evaluate_run(
    output_dir: epath.PathLike,
    config: Any = None,
    *,
    model: nn.Module | None = None,
    data: Dataset | None = None,
    data_dir: epath.PathLike | None = None,
    download_data: bool = False,
) -> dict[str, Any]:
    """Scores a finished run again, as `calib-jax train --eval_only` does, and updates its results.

    Args:
      output_dir: the run directory.
      config: by default the run's own. Only keys that don't alter training may differ from that.
      model, data: the objects that the run was given in Python, if any.
      data_dir: by default, where the run found its data.
      download_data: whether to download data that is missing.

    Returns:
      What results.json now holds.
    """
    run, writer = open_run(output_dir), RunWriter(output_dir)
    config = freeze(run.config) if config is None else _with_new_scoring(run, config)
    multihost.require_same_everywhere(config.to_dict(), "config")
    if data is None and config.data.name is None:
        raise InputError(
            f"The run in {run.path} was given its data in Python. Pass it again, as in "
            "calib_jax.experiment.evaluate_run(output_dir, data=...)."
        )
    needed = [None if model else config.model.name, None if data else config.data.name]
    user_modules.announce([*needed, *config.evaluation.references()], run.path)

    with (
        text.collecting_warnings() as warnings,
        writer.locked(),
        placement.deterministic(config.deterministic),
    ):
        run = open_run(output_dir)  # another launch may have scored it before the lock was taken
        results = run.results.replace(config=freeze(run.config).scoring_sections())
        preflight.require_kept_epochs(run, config, config.num_epochs)
        inherited = lineage.inherited_by(run)
        run_data = assembly.build_data(config, run, inherited, model, data, data_dir, download_data)
        multihost.warn(list(preflight.unchecked_source_warnings(config, run)))
        suite = Suite(config, run_data)
        classifier, variables = _restore(run, config, model, config.weights)
        variables = placement.replicate(variables, run_data.mesh)
        held_out = suite.held_out(classifier)
        with held_out.stop:
            clean_splits.require_unchanged_files(held_out, variables, run)
            writer.add_missing_history(run_data.history_record)
            predictions = held_out.predict(variables)
            results = suite.run(held_out, variables, predictions, writer, results)
            run = run.replace(config=config.to_dict(), final_results=results)
            return publish(writer, run.with_warnings(warnings), predictions, run_data)


def _with_new_scoring(run: StoredRun, config: Any) -> Config:
    # A config can't speak for objects that were passed in its place.
    passed = {x: run.config[x]["name"] is None for x in ("method", "model", "data")}
    config = preflight.with_the_runs_defaults(freeze(config).with_objects(**passed), run)
    remedy = (
        "Only evaluation.* and inference.* may change. Leave out `config` to use the run's own."
    )
    preflight.require_same_training(run, config, remedy)
    return config


def _restore(
    run: StoredRun, config: Config, model: nn.Module | None, weights: str
) -> tuple[Classifier, Variables]:
    if model is None and config.model.name is None:
        raise InputError(
            f"The run in {run.path} was given its model in Python. Pass it again, as `model=...`."
        )
    classifier = assembly.build_classifier(config, run.dataset, model)
    classifier = dataclasses.replace(classifier, weights=weights)
    if not {"last": True, "best": config.keep_best, "averaged": config.averaging.name}[weights]:
        key = "keep_best" if weights == "best" else "averaging.name"
        raise InputError(f"The run in {run.path} has no {weights} weights: it didn't set {key}.")
    shapes = from_config.variable_shapes(classifier, run.dataset.input_shape)
    return classifier, checkpoints.read_weights(run, weights, shapes)
