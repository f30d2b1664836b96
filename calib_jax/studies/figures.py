"""Reads each run's figures from a study's directory, or from the one file that keeps them.

The record has the `study`, the table's `metrics`, and its `runs`. A run has a `status` and, once
it has finished, `values`, `noise_floors`, `validation` values and the identity of its `data`.
"""

import hashlib
import json
import math
from collections.abc import Sequence

import numpy as np
from etils import epath

from calib_jax import _checks, _files
from calib_jax._files import Json
from calib_jax.audit.saved import Saved
from calib_jax.audit.sources import read_split
from calib_jax.errors import InputError
from calib_jax.experiment import schema, scoring
from calib_jax.runs.directory import RunDirectory
from calib_jax.studies import columns, rescoring
from calib_jax.studies.planning import Plan, Run
from calib_jax.studies.sweeping import FAILURE_FILE

FINISHED = "finished"


def read(place: epath.PathLike, metrics: Sequence[str] | None = None) -> Json:
    path = _files.absolute(place)
    asked = [name.removeprefix("test/") for name in metrics or []]
    if path.exists() and not path.is_dir() and path.name != "study.json":
        found = _files.from_json(path.read_bytes(), path)
        if "runs" not in found or "metrics" not in found:
            raise InputError(f"{path} is not a file that --save_figures wrote.")
        _require_known(asked, {name for run in found["runs"] for name in run.get("values", ())})
        return {**found, "metrics": asked or found["metrics"]}
    study, runs = Plan.load(path)
    states = [_state(RunDirectory(path / run.folder), run) for run in runs]
    known = {name for state in states for name in state.get("results", ())}
    _require_known(asked, known and known | set(columns.DERIVED))
    names = asked or [name.removeprefix("test/") for name in study["metrics"]]
    names = names or columns.DEFAULT + [name for name in columns.CORRUPTED if name in known]
    records = [
        {
            **{key: getattr(run, key) for key in ("setting", "variant", "swept", "seed", "folder")},
            "command": run.command("DIR"),
            **_figures(RunDirectory(path / run.folder), state, names),
        }
        for run, state in zip(runs, states, strict=True)
    ]
    return {"study": study, "metrics": names, "runs": records}


def save(found: Json, file: epath.PathLike) -> None:
    _files.write_whole(_files.absolute(file), _files.to_json(found, indent=1).encode())


def held_out_predictions(run: RunDirectory, epoch: int | None = None) -> Saved | None:
    """Those that the run's temperature was fitted on."""
    splits = (x for x in ("calibration", "validation") if run.predictions_file(x, epoch).exists())
    return next((read_split(run, split, epoch) for split in splits), None)


def _state(directory: RunDirectory, run: Run) -> Json:
    """A status and, if the run has finished as the study asks, its config and its results."""
    try:
        stored = directory.read_config() if directory.exists() else None
        if stored and schema.training_differences(
            schema.without_records(stored), schema.resolve(run.config)
        ):
            return {"status": "failed", "cause": "Its folder holds a run with other settings."}
        is_scored = stored and not schema.differences(
            schema.without_records(stored)["evaluation"], schema.resolve(run.config)["evaluation"]
        )
        failure = directory.path / FAILURE_FILE
        if failure.exists() and not (directory.is_finished() and is_scored):
            return {"status": "failed", "cause": failure.read_text().strip()}
        if not (stored and directory.is_finished()):
            return {"status": "unfinished" if stored else "missing"}
        results = directory.read_results()
    except InputError as error:
        return {"status": "failed", "cause": str(error)}
    named = {key.removeprefix("test/"): x for key, x in results.items() if _is_number(x)}
    # Where a recipe averages its last epochs, that mean is its result.
    last = "test_last_epochs/" if stored["evaluation"]["last_epochs"] > 1 else "test/"
    named |= {key.removeprefix(last): x for key, x in results.items() if key.startswith(last)}
    return {"status": FINISHED, "config": stored, "results": named, "whole": results}


def _figures(directory: RunDirectory, state: Json, names: list[str]) -> Json:
    if state["status"] != FINISHED:
        return state
    config, results = state["config"], state["results"]
    wanted = list(dict.fromkeys([*names, *map(columns.after_scaling, names)]))
    values = {name: results[name] for name in (*columns.PLAIN, *wanted) if name in results}
    floors = {x: results[key] for x in wanted if (key := columns.stored_noise_floor(x)) in results}
    if directory.predictions_file("test").exists():
        keys, derived = config["evaluation"], [name for name in wanted if name in columns.DERIVED]
        by_epoch: dict[str, list[float]] = {}
        for epoch in [None, *(scoring.earlier_kept_epochs(config) if derived else ())]:
            test, held_out = (
                read_split(directory, "test", epoch),
                held_out_predictions(directory, epoch),
            )
            chosen = derived if epoch else wanted
            for name, base, top in rescoring.views(
                chosen, test, held_out, keys, results.get("temperature")
            ):
                if name in derived:
                    by_epoch.setdefault(name, []).append(rescoring.value(base, top, keys))
                if not epoch:
                    floors[name] = rescoring.noise_floor(base, top, keys)
        values |= {name: float(np.mean(found)) for name, found in by_epoch.items()}
    return {
        "status": FINISHED,
        "data": _identity(config, state["whole"]),
        "values": values,
        "noise_floors": floors,
        "validation": {x: results.get(f"validation/{x}", math.nan) for x in columns.PLAIN},
        "seconds": round(sum(line["seconds"] for line in directory.log.read()), 1),
        "hardware": f"{config['devices']['count']} x {config['devices']['kind']}",
    }


def _identity(config: Json, results: Json) -> Json:
    """Runs are pooled or paired only if these are equal."""
    data = config["dataset"]
    corrupted = {k: x for k, x in results.items() if "/types_" in k or "per_corruption" in k}
    content = json.dumps([data["fingerprints"], corrupted], sort_keys=True)
    sizes = ", ".join(f"{size:,} {split}" for split, size in reversed(data["sizes"].items()))
    return {
        "title": f"{data['name']}: {sizes}",
        "hash": hashlib.sha256(content.encode()).hexdigest()[:8],
    }


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _require_known(asked: Sequence[str], known: set[str]) -> None:
    for name in asked if known else ():
        if name not in known:
            choices = sorted(x for x in known if "/" not in x or "/" in name)
            raise InputError(f"No run has the metric {name!r}. {_checks.suggestion(name, choices)}")
