"""Rows that no run made: the ensemble of a row's seeds, and another framework's predictions."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from etils import epath

from calib_jax import experiment
from calib_jax._utils import storage
from calib_jax._utils.text import notify, warn
from calib_jax.audit import analysis, overlap, readers
from calib_jax.config import user_modules
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.evaluation.user_defined import load_metrics
from calib_jax.metrics.definitions import METRICS, UNCERTAINTIES, Metric
from calib_jax.predictions.pairing import aligned, ensemble
from calib_jax.predictions.readers import plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions
from calib_jax.runs.keys import describe
from calib_jax.runs.stored_run import StoredRun
from calib_jax.studies import derived_scores, summary
from calib_jax.studies.comparability import FinishedRun
from calib_jax.studies.plans import slug
from calib_jax.studies.records import RunResult, StudyResults
from calib_jax.studies.study_results import is_of_a_clean_split, with_values
from calib_jax.training.run_writer import find_run


def with_ensembles(
    results: StudyResults, study_dir: epath.PathLike, data_dir: str | None = None
) -> StudyResults:
    """Each averages its members' final probabilities, and gets a temperature of its own."""
    added = []
    for row in (row for block in summary.summarize(results) for row in block.rows):
        if len(row.runs) > 1 and not row.is_scaled:
            runs = [_open(study_dir, run) for run in row.runs]
            test = ensemble([run.read_predictions("test") for run in runs])
            members = [x.predictions for run in runs if (x := readers.held_out_of(run))]
            name = f"{row.title}, ensemble of {len(runs)}"
            held_out = ensemble(members) if members else None
            result = _scored(results, name, row.runs[0], runs[0], test, held_out)
            result = _with_other_evaluations(result, runs, results, study_dir, data_dir)
            added.append(result.replace(made_from=row.variant))
    return results.replace(runs=[*results.runs, *added])


def _with_other_evaluations(
    result: RunResult,
    members: Sequence[StoredRun],
    results: StudyResults,
    study_dir: epath.PathLike,
    data_dir: str | None,
) -> RunResult:
    """Corruptions and the like need the ensemble itself, which is scored once and kept."""
    keys = [describe(name, results.user_metrics) for name in results.metrics]
    keys = [x for x in keys if not is_of_a_clean_split(x) or x.metric.name in UNCERTAINTIES]
    if not any(
        x.metric.name in UNCERTAINTIES or x.stored in members[0].results.values for x in keys
    ):
        return result
    own = freeze(members[0].config)
    config = own.scoring_sections()
    config["evaluation"]["last_epochs"] = 1
    identity = json.dumps([[run.weights_fingerprint() for run in members], config], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    folder = storage.absolute(study_dir) / "ensembles" / f"{slug(result.variant)}_{digest}"
    try:
        if not ((stored := find_run(folder)) and stored.is_finished):
            notify(f"Scoring {result.variant} into {folder}")
            experiment.score([run.path for run in members], folder, config, data_dir=data_dir)
    except (InputError, OSError) as error:
        return result.replace(notes=[f"It has only its clean results, because: {error}"])
    stored = StoredRun.open(folder)
    scored = with_values(result, FinishedRun(stored, freeze(stored.config)), keys, True)
    return result.replace(
        values={**scored.values, **result.values},
        noise_floors={**scored.noise_floors, **result.noise_floors},
    )


def with_predictions(
    results: StudyResults,
    study_dir: str,
    name: str,
    files: Sequence[Path],
    options: ReadOptions,
    validation_labels: str | None,
) -> StudyResults:
    """The row joins each table whose test examples these are."""
    if name in {*results.study.variants, *(run.variant for run in results.runs)}:
        raise InputError(f"The table already has a row named {name!r}. Choose another name.")
    readers.refuse_labels_for_runs([files[0]], options.labels)
    test = readers.read_scored(files[0], options, files)
    options = dataclasses.replace(options, labels=validation_labels)
    fitted_on = files[1:] or [file for file in files if file.is_dir()]
    validation = [
        x.predictions for file in fitted_on if (x := readers.read_held_out(file, options, files))
    ]
    warn(plausibility.warnings_about(test))
    if test.form != "confidence":
        validation = [x.in_class_order(test.class_names, test.name) for x in validation]
    validation = [overlap.without_scored_rows(x, test) for x in validation]
    warn(warning for x in validation for warning in plausibility.warnings_about(x))
    rows = [next((r for r in b.rows if r.runs), None) for b in summary.summarize(results)]
    causes, added = [], []
    for run in (row.runs[0] for row in rows if row):
        stored = _open(study_dir, run)
        try:
            own = readers.of_run(stored, "test", options, are_optional=True)
            ours = aligned(own, test)
        except InputError as error:
            causes.append(str(error))
            continue
        held_out = [x.in_class_order(ours.class_names, ours.name) for x in validation]
        added.append(_scored(results, name, run, stored, ours, next(iter(held_out), None)))
    if not added:
        raise InputError(next(iter(causes), "No run has finished, so nothing can be compared."))
    return results.replace(runs=[*results.runs, *added])


def _open(study_dir: epath.PathLike, run: RunResult) -> StoredRun:
    if not storage.absolute(study_dir).is_dir():
        raise InputError("Added rows need the runs' predictions: give the study's directory.")
    return StoredRun.open(storage.absolute(study_dir) / run.folder)


def _scored(
    results: StudyResults,
    name: str,
    beside: RunResult,
    run: StoredRun,
    test: Predictions,
    held_out: Predictions | None,
) -> RunResult:
    """Scores predictions with the settings of the `run` that they stand `beside` in the table."""
    config, fit = freeze(run.config), None
    keys = config.evaluation
    user_metrics = _user_metrics(results, run, keys)
    values = _unbinned(test, user_metrics, keys)
    if held_out and test.form != "confidence":
        fit = analysis.fit_calibrator(
            held_out,
            "biased_temperature" if config.data.balance else "temperature",
            objective=keys.temperature_objective,
            top_label=False,
            num_bins=keys.num_bins,
        )
        for metric, value in _unbinned(analysis.calibrated(test, fit), user_metrics, keys).items():
            raw = describe(metric)
            key = raw.after_biases() if config.data.balance else raw.after_scaling()
            values[key.column] = value
    audited = [name for name in results.metrics if name in derived_scores.OF_THE_AUDIT]
    values |= derived_scores.derived(audited, test, held_out, keys, fit)
    views = list(derived_scores.views(results.metrics, test, held_out, keys, fit))
    return RunResult(
        setting=beside.setting,
        variant=name,
        swept={},
        seed=None,
        status=beside.status,
        data=beside.data,
        values=values | {x: derived_scores.value(base, top, keys) for x, base, top in views},
        noise_floors={x: derived_scores.noise_floor(base, top, keys) for x, base, top in views},
    )


def _user_metrics(
    results: StudyResults, run: StoredRun, keys: EvaluationConfig
) -> Sequence[Metric]:
    """The user's code is imported only if the table has a column for it."""
    if not any(describe(name).metric.name in results.user_metrics for name in results.metrics):
        return ()
    user_modules.announce(keys.metrics, run.path)
    return load_metrics(keys.metrics)


def _unbinned(
    predictions: Predictions, user_metrics: Sequence[Metric], keys: EvaluationConfig
) -> dict[str, float]:
    scored = [METRICS["accuracy"]]
    if predictions.form != "confidence":
        names = ("negative_log_likelihood", "balanced_accuracy", "brier")
        scored += [*(METRICS[name] for name in names), *user_metrics]
    return {metric.name: derived_scores.score(metric, predictions, keys) for metric in scored}
