"""Reads each run's figures from a study's directory, or from the one file that keeps them.

The record has the `study`, the table's `metrics`, and its `runs`. A run has a `status` and, once
it has finished, `values`, `noise_floors`, `validation` values and the identity of its `data`.
"""

import collections
import hashlib
import json
import math
import statistics
from collections.abc import Sequence

import numpy as np
from etils import epath

from calib_jax import _checks, _files
from calib_jax._files import Json
from calib_jax.audit.opening import held_out_of, read_split
from calib_jax.errors import InputError
from calib_jax.evaluation import corruption_scores
from calib_jax.experiment import schema, scoring
from calib_jax.runs.directory import RunDirectory
from calib_jax.studies import columns, rescoring
from calib_jax.studies.planning import PLAN_FILE, Plan, Run, scoring_keys
from calib_jax.studies.sweeping import FAILURE_FILE

FINISHED = "finished"
# A mark in a metric's name, and how the evaluation keys that shape it begin.
_KEYS_BEHIND = {"test_pgd": "attack_", "ood/": "ood_size"}


def read(place: epath.PathLike, metrics: Sequence[str] | None = None) -> Json:
    path = _files.absolute(place)
    asked = [name.removeprefix("test/") for name in metrics or []]
    if path.exists() and not path.is_dir() and path.name != PLAN_FILE:
        found = _files.from_json(path.read_bytes(), path)
        if "runs" not in found or "metrics" not in found:
            raise InputError(f"{path} is not a file that --save_figures wrote.")
        _require_known(asked, set(found["metrics"]))
        return {**found, "metrics": asked or found["metrics"]}
    study, runs = Plan.load(path)
    states = [_state(RunDirectory(path / run.folder), run) for run in runs]
    known = {name for state in states for name in state.get("results", ())}
    _require_known(asked, known and known | set(columns.DERIVED))
    names = asked or [name.removeprefix("test/") for name in study["metrics"]] or columns.DEFAULT
    if not asked and not any("_corrupted" in name for name in known.intersection(names)):
        names = names + [name for name in columns.CORRUPTED if name in known]
    records = [
        {
            **{key: getattr(run, key) for key in ("setting", "variant", "swept", "seed", "folder")},
            "command": run.command(
                "DIR", *["--data_dir=DATA"] * (run.config["data"]["name"] != "quickstart")
            ),
            **_figures(RunDirectory(path / run.folder), state, names),
        }
        for run, state in zip(runs, states, strict=True)
    ]
    _separate_changed_files(records, states)
    _leave_out_the_unlike(records, states, names)
    return {"study": study, "metrics": names, "runs": records}


def save(found: Json, file: epath.PathLike) -> None:
    if (path := _files.absolute(file)).name == PLAN_FILE:
        raise InputError(f"A sweep keeps its plan as {PLAN_FILE}. Give the figures another name.")
    _files.write_atomically(path, _files.to_json(found, indent=1).encode())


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
    named |= {
        key.removeprefix(last): x
        for key, x in results.items()
        if key.startswith(last) and _is_number(x)
    }
    return {"status": FINISHED, "config": stored, "results": named, "whole": results}


def _figures(directory: RunDirectory, state: Json, names: list[str]) -> Json:
    if state["status"] != FINISHED:
        return state
    config, results = state["config"], state["results"]
    wanted = list(dict.fromkeys([*names, *map(columns.after_scaling, names)]))
    values = {name: results[name] for name in (*columns.PLAIN, *wanted) if name in results}
    floors = {x: results[key] for x in wanted if (key := columns.stored_noise_floor(x)) in results}
    if directory.predictions_file("test").exists():
        try:
            derived, simulated = _from_predictions(
                directory, config, results.get("temperature"), wanted
            )
        except InputError as error:
            return {"status": "failed", "cause": str(error)}
        values, floors = values | derived, floors | simulated
    return {
        "status": FINISHED,
        "data": _identity(config),
        "values": values,
        "noise_floors": floors,
        **_origin_of_corruptions(state["whole"]),
        "validation": {x: results.get(f"validation/{x}", math.nan) for x in columns.PLAIN},
        "seconds": round(sum(line["seconds"] for line in directory.log.read()), 1),
        "hardware": f"{config['devices']['count']} x {config['devices']['kind']}",
    }


def _origin_of_corruptions(results: Json) -> Json:
    """Only where the images under `test/` aren't the published ones."""
    origin = results.get(corruption_scores.ORIGIN)
    return {"corruptions": origin} if origin else {}


def _from_predictions(
    run: RunDirectory, config: Json, temperature: float | None, names: list[str]
) -> tuple[Json, Json]:
    """The derived metrics, as means over the kept epochs, and the last epoch's noise floors."""
    keys, derived = config["evaluation"], [name for name in names if name in columns.DERIVED]
    by_epoch, floors = collections.defaultdict(list), {}
    for epoch in [None, *(scoring.earlier_kept_epochs(config) if derived else ())]:
        test, held_out = read_split(run, "test", epoch), held_out_of(run, epoch)
        fitted_on = held_out.saved if held_out else None
        asked = derived if epoch else names
        for name, base, top in rescoring.views(asked, test, fitted_on, keys, temperature):
            if name in derived:
                by_epoch[name].append(rescoring.value(base, top, keys))
            if not epoch:
                floors[name] = rescoring.noise_floor(base, top, keys)
    return {name: float(np.mean(found)) for name, found in by_epoch.items()}, floors


def _separate_changed_files(records: list[Json], states: list[Json]) -> None:
    """Gives runs different identities if their sampled files match but the others don't.

    Runs of the first release have no full fingerprints. They join the others if those all agree.
    """
    peers = collections.defaultdict(list)
    for record, state in zip(records, states, strict=True):
        if "data" in record and (full := state["config"]["dataset"].get("full_fingerprints")):
            peers[record["data"]["hash"]].append((record, json.dumps(full, sort_keys=True)))
    for shared, group in peers.items():
        if len({full for _, full in group}) > 1:
            for record, full in group:
                record["data"]["hash"] = hashlib.sha256(f"{shared}{full}".encode()).hexdigest()[:8]


def _leave_out_the_unlike(records: list[Json], states: list[Json], names: list[str]) -> None:
    """Takes a metric from the runs that met other corruptions or attacks than most did.

    Runs that differ by design, in their setting or in a swept evaluation key, aren't peers.
    """
    for name in names:
        peers = collections.defaultdict(list)
        for record, state in zip(records, states, strict=True):
            if name in record.get("values", ()):
                swept = [x for x in record["swept"].items() if x[0].startswith("evaluation.")]
                design = record["setting"], record["data"]["hash"], str(swept)
                peers[design].append((record, _protocol(name, state)))
        for group in peers.values():
            usual = statistics.mode(protocol for _, protocol in group)
            for record in (record for record, protocol in group if protocol != usual):
                for form in {name, columns.after_scaling(name)}:
                    record["values"].pop(form, None)
                record.setdefault("left_out", []).append(name)


def _protocol(name: str, state: Json) -> str:
    keys, results = state["config"]["evaluation"], state["whole"]
    if family := corruption_scores.family(name if "/" in name else f"test/{name}"):
        marks = (f"{family}/types_partial", f"{family}/examples_")
        return json.dumps(
            [keys["corruptions_seed"], {k: x for k, x in results.items() if k.startswith(marks)}]
        )
    starts = tuple(start for mark, start in _KEYS_BEHIND.items() if mark in name)
    return json.dumps({key: value for key, value in keys.items() if key.startswith(starts)})


def _identity(config: Json) -> Json:
    """Runs are pooled or paired only if these are equal."""
    data = config["dataset"]
    content = json.dumps([data["fingerprints"], scoring_keys(config)], sort_keys=True)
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
