"""Collects each run's results from a study's directory, or from the file that keeps them."""

import collections
import math
from collections.abc import Sequence

import numpy as np
from etils import epath

from calib_jax._utils import checks, output_files, storage
from calib_jax._utils.storage import Json
from calib_jax.audit.readers import held_out_of
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.experiment.configuration import with_earlier_defaults
from calib_jax.runs import corruption_scores, keys
from calib_jax.runs.scoring import calibrator_of
from calib_jax.studies import comparability, derived_scores, half_samples
from calib_jax.studies.comparability import FinishedRun
from calib_jax.studies.definition import ATTACKED_VALIDATION, Study, from_fields
from calib_jax.studies.plans import FAILURE_FILE, OTHER_SOURCE, PLAIN_METRICS, PLAN_FILE, Plan, Run
from calib_jax.studies.records import FAILED, FINISHED, RunResult, StudyResults
from calib_jax.training.run_writer import find_run

_SAVED_RESULTS = output_files.Kind(
    "a study's saved results", lambda path: output_files.has_json_keys(path, "runs", "metrics")
)
_HOW_TO_SAVE = "`calib-jax table DIR --save_figures=FILE` writes one."
_DEFAULT_METRICS = ["accuracy", "ece", "calibrated_ece", "negative_log_likelihood"]
_CORRUPTED_METRICS = [
    f"{family}{name}_{mean}_corrupted"
    for family in ("", "generated/")
    for mean in ("mean", "partial_mean")
    for name in ("accuracy", "ece")
]


def read(
    place: epath.PathLike,
    metrics: Sequence[str] | None = None,
    *,
    final_epoch_only: bool = False,
    for_verdicts: bool = False,
    columns_from: epath.PathLike | None = None,
) -> StudyResults:
    """Reads a study's directory, or a saved file.

    Args:
      final_epoch_only: for a table that will get rows which have no earlier epochs.
      for_verdicts: whether to measure the held-out data's noise, which takes seconds for each run.
      columns_from: a saved file that will be merged in. Its columns are the default, and the runs
        here may lack some of them.
    """
    path = storage.absolute(place)
    asked = [name.removeprefix("test/") for name in metrics or []]
    saved = list(read_saved(columns_from, asked).metrics) if columns_from else []
    is_file = not path.is_dir() if path.exists() else path.suffix == ".json"
    if is_file and path.name != PLAN_FILE:
        return read_saved(path, saved or asked)
    study, planned = Plan.load(path)
    opened = [_open(path, run) for run in planned]
    finished = {result.folder: run for result, run in opened if run}
    stored = {folder: run.stored for folder, run in finished.items()}
    user_metrics = {name: x for run in stored.values() for name, x in run.results.metrics.items()}
    names = saved or _choose_metrics(asked, study, list(finished.values()))
    claimed = {x.metric: keys.describe(x.metric, user_metrics) for x in study.claims.values()}
    columns = [keys.describe(name, user_metrics) for name in dict.fromkeys([*names, *claimed])]
    # Corrupted sets, attacks, claims and the like are scored with the final weights alone.
    final_epoch_only |= not all(map(is_of_a_clean_split, columns))
    final_epoch_only |= bool(claimed) or any(run.source for run in planned)
    runs = [with_values(x, run, columns, final_epoch_only) if run else x for x, run in opened]
    runs = comparability.with_versions_of_needed_runs(
        runs, {x.folder: x.needs for x in planned}, stored
    )
    runs = comparability.with_changed_files_apart(runs, stored)
    for column in columns:
        runs = comparability.without_incomparable_values(runs, stored, column)
    if for_verdicts:
        runs = [_with_half_samples(x, finished, study, list(claimed.values())) for x in runs]
    return StudyResults(study=study, metrics=names, runs=runs, user_metrics=user_metrics)


def is_of_a_clean_split(key: keys.ResultKey) -> bool:
    return not key.corruption and key.subset in ("test", "validation", "calibration")


def save(results: StudyResults, file: epath.PathLike, inputs: Sequence[epath.PathLike]) -> None:
    if storage.absolute(file).name == PLAN_FILE:
        raise InputError(f"A sweep keeps its plan as {PLAN_FILE}. Give the results another name.")
    content = storage.to_json(results.to_json(), indent=1).encode()
    output_files.write(output_files.Output(file, _SAVED_RESULTS, content), inputs=inputs)


def read_saved(file: epath.PathLike, metrics: Sequence[str] = ()) -> StudyResults:
    """Reads what `save` wrote. `metrics` chooses among its columns."""
    if not (path := storage.absolute(file)).exists() or path.is_dir():
        raise InputError(f"There is no file {path} of a study's results. {_HOW_TO_SAVE}")
    stored = storage.from_json(path.read_bytes(), path)
    if "runs" not in stored or "metrics" not in stored:
        raise InputError(f"{path} is not a file of a study's results. {_HOW_TO_SAVE}")
    results = StudyResults.from_json(stored, path)
    _require_known(metrics, set(results.metrics))
    return results.replace(metrics=metrics or results.metrics)


def merged(results: StudyResults, file: epath.PathLike) -> StudyResults:
    """Fills in the runs that haven't finished here with those that a saved file has."""
    saved = read_saved(file, results.metrics)
    earlier = _finished_among(saved, results.runs, file)
    runs = [run if run.is_finished else earlier.get(run.folder, run) for run in results.runs]
    return results.replace(
        study=results.study.after(saved.study) if earlier else results.study,
        runs=runs,
        user_metrics=results.user_metrics or saved.user_metrics,
    )


def still_to_run(plan: Plan, file: epath.PathLike) -> list[Run]:
    """The plan's runs that a saved file has no results of."""
    planned = [_as_planned(run).replace(config_hash=run.config_hash()) for run in plan.runs]
    done = _finished_among(read_saved(file), planned, file)
    wanted = {run.folder for run in plan.runs} - done.keys()
    for run in reversed(plan.runs):  # saved results can't stand in for a source or a teacher
        if run.folder in wanted:
            wanted.update(run.needs)
    return [run for run in plan.runs if run.folder in wanted]


def _finished_among(
    saved: StudyResults, planned: Sequence[RunResult], file: epath.PathLike
) -> dict[str, RunResult]:
    """The saved runs by folder. Each must be the run that the study gives that folder."""
    earlier = {run.folder: run for run in saved.runs if run.is_finished and run.folder}
    by_folder = {run.folder: run for run in planned}
    for folder, run in earlier.items():
        if not (today := by_folder.get(folder)) or today.command != run.command:
            raise InputError(
                f"{file} holds a run that this study doesn't have, so they can't be merged: "
                f"{run.command}"
            )
        if run.config_hash and today.config_hash and run.config_hash != today.config_hash:
            raise InputError(
                f"{file} holds a run whose config file gave other training settings than it does "
                f"in this study, so they can't be merged: {run.command}"
            )
    return earlier


def _as_planned(run: Run) -> RunResult:
    flags = [] if run.config["data"]["name"] == "quickstart" else ["--data_dir=DATA"]
    fields = {"command": run.command("DIR", *flags), "status": FINISHED}
    return from_fields(RunResult, run._asdict() | fields)


def _open(root: epath.Path, run: Run) -> tuple[RunResult, FinishedRun | None]:
    """Returns the run's status, and the run itself if it has finished as the study asks."""
    result, folder = _as_planned(run), root / run.folder
    try:
        result = result.replace(config_hash=run.config_hash())
        if not (stored := find_run(folder)):
            return _not_started(result, folder), None
        asked, config = freeze(run.config_in(root, stored)), freeze(stored.config)
        if run.has_other_source(root, stored):
            raise InputError(OTHER_SOURCE)
    except InputError as error:
        return result.replace(status=FAILED, cause=str(error)), None
    # study.json may be from before a default changed.
    asked = freeze(with_earlier_defaults(asked.to_dict(), stored.earlier_defaults))
    if config.training_differences(asked):
        cause = "Its folder holds a run with other settings."
        return result.replace(status=FAILED, cause=cause), None
    finished = FinishedRun(stored, config) if stored.is_finished else None
    is_scored = finished and finished.config.scoring_sections() == asked.scoring_sections()
    if (failure := folder / FAILURE_FILE).exists() and not is_scored:
        return result.replace(status=FAILED, cause=failure.read_text().strip()), None
    return result.replace(status=FINISHED if finished else "unfinished"), finished


def _not_started(result: RunResult, folder: epath.Path) -> RunResult:
    if (failure := folder / FAILURE_FILE).exists():
        return result.replace(status=FAILED, cause=failure.read_text().strip())
    return result.replace(status="missing")


def _choose_metrics(asked: list[str], study: Study, finished: list[FinishedRun]) -> list[str]:
    known = {name for run in finished for name in _numbers(run, final_epoch_only=True)}
    _require_known(asked, known and known | set(derived_scores.DERIVED))
    if asked:
        return asked
    names = [name.removeprefix("test/") for name in study.metrics]
    if not names:
        own = dict.fromkeys(name for run in finished for name in run.stored.results.metrics)
        names = _DEFAULT_METRICS + [name for name in own if name in known]
    if not any(keys.describe(name).corruption for name in known.intersection(names)):
        names += [name for name in _CORRUPTED_METRICS if name in known]
    return names


def _numbers(run: FinishedRun, final_epoch_only: bool) -> dict[str, float]:
    """By column. Where a recipe averages its last epochs, that mean is its result."""
    numbers = {key: x for key, x in run.stored.results.values.items() if type(x) in (int, float)}
    prefixes = ["test/"] if final_epoch_only else ["test/", "test_last_epochs/"]
    return {key: x for key, x in numbers.items() if not key.startswith("test/")} | {
        key.removeprefix(prefix): value
        for prefix in prefixes
        for key, value in numbers.items()
        if key.startswith(prefix)
    }


def with_values(
    result: RunResult, run: FinishedRun, columns: list[keys.ResultKey], final_epoch_only: bool
) -> RunResult:
    numbers, stored = _numbers(run, final_epoch_only), run.stored
    wanted = {
        x.column: x for key in columns for x in (key, key.after_scaling(), key.after_biases())
    }
    values = {name: numbers[name] for name in (*PLAIN_METRICS, *wanted) if name in numbers}
    floor_keys = {name: key.noise_floor() for name, key in wanted.items()}
    floors = {
        x: numbers[key.column] for x, key in floor_keys.items() if key and key.column in numbers
    }
    epochs = [] if final_epoch_only else run.config.earlier_kept_epochs
    try:
        if run.stored.predictions_file("test").exists():
            derived, simulated = _from_predictions(run, list(wanted), epochs)
            values, floors = values | derived, floors | simulated
        seconds = round(sum(line["seconds"] for line in stored.read_log()), 1)
    except InputError as error:
        return result.replace(status=FAILED, cause=str(error))
    own = [name for name in stored.results.metrics if f"validation/{name}" in numbers]
    validation = {x: numbers.get(f"validation/{x}", math.nan) for x in (*PLAIN_METRICS, *own)}
    validation |= {x: y for x, y in numbers.items() if x.startswith(ATTACKED_VALIDATION)}
    return result.replace(
        data=comparability.identity(run),
        values=values,
        noise_floors=floors,
        validation=validation,
        seconds=None if stored.sources else seconds,
        hardware=f"{stored.devices['count']} x {stored.devices['kind']}",
        corruptions=stored.results.values.get(corruption_scores.ORIGIN),
        notes=list(comparability.notes(run)),
        is_final_epoch_only=final_epoch_only and bool(run.config.earlier_kept_epochs),
    )


def _from_predictions(
    run: FinishedRun, names: list[str], earlier_epochs: Sequence[int]
) -> tuple[Json, Json]:
    """The derived metrics, as means over epochs, and the final epoch's noise floors."""
    settings, by_epoch, floors = run.config.evaluation, collections.defaultdict(list), {}
    for epoch in [None, *earlier_epochs] if set(names) & set(derived_scores.DERIVED) else [None]:
        test, held_out = run.stored.read_predictions("test", epoch), held_out_of(run.stored, epoch)
        fitted_on = held_out.predictions if held_out else None
        calibrator = calibrator_of(
            run.stored.results.values, run.config.num_epochs - epoch if epoch else 0
        )
        for name, x in derived_scores.derived(names, test, fitted_on, settings, calibrator).items():
            by_epoch[name].append(x)
        if not epoch:
            views = derived_scores.views(names, test, fitted_on, settings, calibrator)
            floors = {x: derived_scores.noise_floor(base, top, settings) for x, base, top in views}
    return {name: float(np.mean(values)) for name, values in by_epoch.items()}, floors


def _with_half_samples(
    result: RunResult, runs: dict[str, FinishedRun], study: Study, claimed: list[keys.ResultKey]
) -> RunResult:
    if not result.is_finished:
        return result
    if any(variant.scaled == result.variant for variant in study.variants.values()):
        scaled = (x for key in claimed for x in (key.after_scaling(), key.after_biases()))
        claimed = list(dict.fromkeys([*claimed, *scaled]))
    return result.replace(
        half_samples=half_samples.measure(runs[result.folder], claimed, result.values)
    )


def _require_known(asked: Sequence[str], known: set[str]) -> None:
    for name in asked:
        if known and name not in known:
            choices = sorted(x for x in known if "/" not in x or "/" in name)
            raise InputError(f"No run has the metric {name!r}. {checks.suggestion(name, choices)}")
