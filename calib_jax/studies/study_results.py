"""Collects each run's results from a study's directory, or from the file that keeps them.

The record has the `study`, the table's `metrics`, and its `runs`. A run has a `status` and, once
it has finished, `values`, `noise_floors`, `validation` values and the identity of its `data`.
"""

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
from calib_jax.runs import corruption_scores, keys
from calib_jax.runs.scoring import calibrator_of
from calib_jax.studies import comparability, derived_scores
from calib_jax.studies.comparability import FinishedRun
from calib_jax.studies.plans import FAILURE_FILE, PLAIN_METRICS, PLAN_FILE, Plan, Run
from calib_jax.training.run_writer import find_run

FINISHED = "finished"
_SAVED_FIGURES = output_files.Kind(
    "a file from --save_figures", lambda path: output_files.has_json_keys(path, "runs", "metrics")
)
_DEFAULT_METRICS = ["accuracy", "ece", "calibrated_ece", "negative_log_likelihood"]
_CORRUPTED_METRICS = [
    f"{family}{name}_{mean}_corrupted"
    for family in ("", "generated/")
    for mean in ("mean", "partial_mean")
    for name in ("accuracy", "ece")
]


def read(
    place: epath.PathLike, metrics: Sequence[str] | None = None, *, final_epoch_only: bool = False
) -> Json:
    """`final_epoch_only` is for a table that will get rows which have no earlier epochs."""
    path = storage.absolute(place)
    asked = [name.removeprefix("test/") for name in metrics or []]
    if path.exists() and not path.is_dir() and path.name != PLAN_FILE:
        return _read_saved(path, asked)
    study, runs = Plan.load(path)
    states = [_open(path / run.folder, run) for run in runs]
    finished = [state for state in states if isinstance(state, FinishedRun)]
    user_metrics = {name: x for run in finished for name, x in run.stored.results.metrics.items()}
    names = _choose_metrics(asked, study, finished)
    columns = [keys.describe(name, user_metrics) for name in names]
    final_epoch_only |= not all(map(_has_earlier_epochs, columns))
    records, scored = [], []
    for run, state in zip(runs, states, strict=True):
        flags = [] if run.config["data"]["name"] == "quickstart" else ["--data_dir=DATA"]
        record = {
            key: getattr(run, key) for key in ("setting", "variant", "swept", "seed", "folder")
        }
        record["command"] = run.command("DIR", *flags)
        record |= (
            _values(state, columns, final_epoch_only) if isinstance(state, FinishedRun) else state
        )
        records.append(record)
        if isinstance(state, FinishedRun) and record["status"] == FINISHED:
            scored.append((record, state))
    comparability.separate_changed_files(scored)
    comparability.drop_differently_evaluated(scored, columns)
    described = {"user_metrics": user_metrics} if user_metrics else {}
    return {"study": study, "metrics": names, "runs": records, **described}


def save(study: Json, file: epath.PathLike, inputs: Sequence[epath.PathLike]) -> None:
    if storage.absolute(file).name == PLAN_FILE:
        raise InputError(f"A sweep keeps its plan as {PLAN_FILE}. Give the figures another name.")
    content = storage.to_json(study, indent=1).encode()
    output_files.write(output_files.Output(file, _SAVED_FIGURES, content), inputs=inputs)


def read_for_merging(file: epath.PathLike, metrics: Sequence[str] = ()) -> Json:
    if not (path := storage.absolute(file)).is_file():
        raise InputError(f"There is no file {path} to merge. --save_figures writes one.")
    return _read_saved(path, list(metrics))


def merged(study: Json, file: epath.PathLike) -> Json:
    """Fills in the runs that haven't finished here with those that a saved file has."""
    saved = read_for_merging(file, study["metrics"])
    earlier = {x["folder"]: x for x in saved["runs"] if x["status"] == FINISHED and "folder" in x}
    commands = {run["folder"]: run["command"] for run in study["runs"]}
    for folder, run in earlier.items():
        if commands.get(folder) != run["command"]:
            raise InputError(
                f"{file} holds a run that this study doesn't have, so they can't be merged: "
                f"{run['command']}"
            )
    runs = [x if x["status"] == FINISHED else earlier.get(x["folder"], x) for x in study["runs"]]
    return {**saved, **study, "runs": runs}


def _read_saved(path: epath.Path, asked: list[str]) -> Json:
    saved = storage.from_json(path.read_bytes(), path)
    if "runs" not in saved or "metrics" not in saved:
        raise InputError(f"{path} is not a file that --save_figures wrote.")
    storage.require_keys(saved, ["study.settings", "study.variants"], path)
    for run in saved["runs"]:
        storage.require_keys(run, ["setting", "variant", "swept", "seed", "status"], path)
    _require_known(asked, set(saved["metrics"]))
    return {**saved, "metrics": asked or saved["metrics"]}


def _open(folder: epath.Path, run: Run) -> FinishedRun | Json:
    """The run if it has finished as the study asks, or else its status."""
    try:
        stored, asked = find_run(folder), freeze(run.config)
        config = freeze(stored.config) if stored else None
        if config and config.training_differences(asked):
            return {"status": "failed", "cause": "Its folder holds a run with other settings."}
        is_scored = config and config.scoring_sections() == asked.scoring_sections()
        failure = folder / FAILURE_FILE
        if failure.exists() and not (stored and stored.is_finished and is_scored):
            return {"status": "failed", "cause": failure.read_text().strip()}
        if not (stored and config and stored.is_finished):
            return {"status": "unfinished" if stored else "missing"}
        return FinishedRun(stored, config)
    except InputError as error:
        return {"status": "failed", "cause": str(error)}


def _choose_metrics(asked: list[str], study: Json, finished: list[FinishedRun]) -> list[str]:
    known = {name for run in finished for name in _numbers(run, final_epoch_only=True)}
    _require_known(asked, known and known | set(derived_scores.RECALIBRATED))
    if asked:
        return asked
    names = [name.removeprefix("test/") for name in study["metrics"]]
    if not names:
        own = dict.fromkeys(name for run in finished for name in run.stored.results.metrics)
        names = _DEFAULT_METRICS + [name for name in own if name in known]
    if not any(keys.describe(name).corruption for name in known.intersection(names)):
        names += [name for name in _CORRUPTED_METRICS if name in known]
    return names


def _has_earlier_epochs(column: keys.ResultKey) -> bool:
    """Corrupted sets, attacks and the like are scored with the final weights alone."""
    return not column.corruption and column.subset in ("test", "validation", "calibration")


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


def _values(run: FinishedRun, columns: list[keys.ResultKey], final_epoch_only: bool) -> Json:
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
            recalibrated, simulated = _from_predictions(run, list(wanted), epochs)
            values, floors = values | recalibrated, floors | simulated
        seconds = round(sum(line["seconds"] for line in stored.read_log()), 1)
    except InputError as error:
        return {"status": "failed", "cause": str(error)}
    selectable = [
        *PLAIN_METRICS,
        *(x for x in run.stored.results.metrics if f"validation/{x}" in numbers),
    ]
    optional = {
        "corruptions": run.stored.results.values.get(corruption_scores.ORIGIN),
        "notes": list(comparability.notes(run)),
        "is_final_epoch_only": final_epoch_only and bool(run.config.earlier_kept_epochs),
    }
    return {
        "status": FINISHED,
        "data": comparability.identity(run),
        "values": values,
        "noise_floors": floors,
        "validation": {x: numbers.get(f"validation/{x}", math.nan) for x in selectable},
        "seconds": seconds,
        "hardware": f"{stored.devices['count']} x {stored.devices['kind']}",
        **{name: value for name, value in optional.items() if value},
    }


def _from_predictions(
    run: FinishedRun, names: list[str], earlier_epochs: Sequence[int]
) -> tuple[Json, Json]:
    """The recalibrated metrics, as means over epochs, and the final epoch's noise floors."""
    settings, calibrator = run.config.evaluation, calibrator_of(run.stored.results.values)
    recalibrated = [name for name in names if name in derived_scores.RECALIBRATED]
    by_epoch, floors = collections.defaultdict(list), {}
    for epoch in [None, *(earlier_epochs if recalibrated else ())]:
        test, held_out = (
            run.stored.read_predictions("test", epoch),
            held_out_of(run.stored, epoch),
        )
        fitted_on = held_out.saved if held_out else None
        asked = recalibrated if epoch else names
        for name, base, top in derived_scores.views(asked, test, fitted_on, settings, calibrator):
            if name in recalibrated:
                by_epoch[name].append(derived_scores.value(base, top, settings))
            if not epoch:
                floors[name] = derived_scores.noise_floor(base, top, settings)
    return {name: float(np.mean(values)) for name, values in by_epoch.items()}, floors


def _require_known(asked: Sequence[str], known: set[str]) -> None:
    for name in asked if known else ():
        if name not in known:
            choices = sorted(x for x in known if "/" not in x or "/" in name)
            raise InputError(f"No run has the metric {name!r}. {checks.suggestion(name, choices)}")
