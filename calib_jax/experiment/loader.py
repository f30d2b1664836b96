"""Opens a finished run, to predict with it or to score it again."""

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
from calib_jax.config.validation import freeze
from calib_jax.data import Dataset
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError
from calib_jax.evaluation import clean_splits
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment import assembly, composition, environment, lineage, preflight
from calib_jax.experiment.stored_detector import detector_of
from calib_jax.experiment.suite import Suite
from calib_jax.experiment.trainer import publish
from calib_jax.runs.scoring import BIASES
from calib_jax.runs.stored_run import StoredRun
from calib_jax.serving import Rule
from calib_jax.training.run_writer import RunWriter, open_run


def load(
    output_dir: epath.PathLike,
    *,
    model: Any = None,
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
      model: the Linen module or the scored function, if the run was given one in Python.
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
    composition.announce(run, model)
    classifier, variables = composition.restore(run, config, model, weights or config.weights)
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
    remedy = (
        "Only evaluation.* and inference.* may change. Leave out `config` to use the run's own."
    )
    given = freeze(run.config if config is None else config)
    config = given if config is None else preflight.with_new_scoring(run, given, remedy)
    multihost.require_same_everywhere(config.to_dict(), "config")
    preflight.require_passed_data(run, data)
    needed = [None if data else config.data.name, *config.evaluation.references()]
    composition.announce(run, model, needed)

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
        classifier, variables = composition.restore(run, config, model, config.weights)
        suite = Suite(config, run_data, classifier)
        variables = placement.replicate(variables, run_data.mesh)
        held_out = suite.held_out(classifier)
        with held_out.stop:
            clean_splits.require_unchanged_files(held_out, variables, run)
            writer.add_missing_history(run_data.history_record)
            predictions = held_out.predict(variables)
            results = suite.run(held_out, variables, predictions, writer, results)
            run = run.replace(config=config.to_dict(), final_results=results)
            return publish(writer, run.with_warnings(warnings), predictions, run_data)
