"""Decides which runs' results may be averaged or compared."""

import collections
import hashlib
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from calib_jax._utils.storage import Json
from calib_jax.config import user_modules
from calib_jax.config.sections import Config
from calib_jax.experiment import input_fingerprints
from calib_jax.runs.keys import ResultKey
from calib_jax.runs.results import Results
from calib_jax.runs.stored_run import StoredRun
from calib_jax.studies.records import Identity, RunResult


class FinishedRun(NamedTuple):
    stored: StoredRun
    config: Config


def scoring_keys(config: Config) -> Json:
    """The keys that change what the plain metrics mean."""
    names = ("last_epochs", "num_bins", "threshold", "temperature_objective")
    return {name: getattr(config.evaluation, name) for name in names}


def identity(run: FinishedRun) -> Identity:
    data = run.stored.dataset
    sizes = ", ".join(f"{size:,} {split}" for split, size in reversed(data.sizes.items()))
    trained = run.stored
    while trained.sources:  # a scored run has only a final epoch, but shares its source's table
        trained = StoredRun.from_source(trained.sources[0])
    keys = scoring_keys(run.config) | {"last_epochs": trained.config["evaluation"]["last_epochs"]}
    content = json.dumps([data.fingerprints, keys], sort_keys=True)
    version = _version(run.stored)
    return Identity(title=f"{data.name}: {sizes}", hash=_short_hash(content), version=version)


def with_versions_of_needed_runs(
    runs: list[RunResult], needs: Mapping[str, Sequence[str]], stored: Mapping[str, StoredRun]
) -> list[RunResult]:
    """Each seed has its own teacher or source, so that counts by its version, not its weights."""
    by_folder = {run.folder: run for run in runs}
    for run in runs:
        if run.is_finished and (needed := needs[run.folder]):
            inherited = [x for folder in needed if (x := by_folder[folder].data.version)]
            version = _version(stored[run.folder], needed, inherited)
            by_folder[run.folder] = run.replace(data=run.data.replace(version=version))
    return list(by_folder.values())


def _version(
    run: StoredRun, needs: Sequence[str] = (), inherited: Sequence[str] = ()
) -> str | None:
    digests = {
        digest
        for by_path in (*run.user_code.values(), run.user_inputs, run.starting_weights)
        for path, digest in by_path.items()
        if not any(f"/{folder}/" in f"{path}/" for folder in needs)
    }.union(inherited)
    return _short_hash(" ".join(sorted(digests))) if digests else None


def notes(run: FinishedRun) -> Iterator[str]:
    """All that a run warned of or said about its data, and what has changed since it was made."""
    yield from run.stored.all_warnings
    yield from run.stored.dataset.notes
    code = run.stored.user_code | run.stored.results.user_code
    changes = [f"The code of {x}" for x in user_modules.changed(code, user_modules.on_disk(code))]
    changes += input_fingerprints.changed(run.stored.user_inputs | run.stored.results.user_inputs)
    for change in changes:
        yield f"{change} has changed since these results were made."


def with_changed_files_apart(
    runs: list[RunResult], stored: Mapping[str, StoredRun]
) -> list[RunResult]:
    """Gives runs different identities if their sampled files match but the others don't.

    `stored` has the finished runs by folder. One with no full fingerprints keeps its identity.
    """
    digests, by_hash = {}, collections.defaultdict(set)
    for run in runs:
        if run.is_finished and (full := stored[run.folder].dataset.full_fingerprints):
            digests[run.folder] = json.dumps(full, sort_keys=True)
            by_hash[run.data.hash].add(digests[run.folder])

    def separated(run: RunResult) -> RunResult:
        if run.folder not in digests or len(by_hash[run.data.hash]) == 1:
            return run
        own = _short_hash(run.data.hash + digests[run.folder])
        return run.replace(data=run.data.replace(hash=own))

    return [separated(run) for run in runs]


def without_incomparable_values(
    runs: list[RunResult], stored: Mapping[str, StoredRun], column: ResultKey
) -> list[RunResult]:
    """Drops a column from the runs that were evaluated differently from the majority.

    Runs that differ by design, in their setting or in a swept evaluation key, aren't compared.
    """
    peers = collections.defaultdict[tuple[str, ...], dict[str, str]](dict)
    for run in runs:
        if column.column in run.values:
            swept = [x for x in run.swept.items() if x[0].startswith("evaluation.")]
            design = run.setting, run.data.hash, str(swept)
            peers[design][run.folder] = _protocol(column, stored[run.folder].results)
    unusual = set()
    for protocols in peers.values():
        usual = statistics.mode(protocols.values())
        unusual |= {folder for folder, protocol in protocols.items() if protocol != usual}

    def without_column(run: RunResult) -> RunResult:
        dropped = column.column, column.after_scaling().column
        values = {name: x for name, x in run.values.items() if name not in dropped}
        return run.replace(values=values, left_out=[*run.left_out, column.column])

    return [without_column(run) if run.folder in unusual else run for run in runs]


def _protocol(column: ResultKey, results: Results) -> str:
    """The settings behind a result, except those that are part of a method or name a place."""
    owner = results.owner_of(column.stored)
    settings = results.evaluations[owner]["settings"] if owner else {}
    ignored = {"inference_samples", "mixup_concentration", "mixup_draws", "fingerprint", "ood_dir"}
    ignored |= {"num_bins", "threshold", "temperature_objective"}  # they decide the table
    protocol = {key: value for key, value in settings.items() if key not in ignored}
    if column.corruption:  # the sets that were scored say more than the keys that chose them
        facts = (f"{column.subset}/types_partial", f"{column.subset}/examples_")
        protocol = {key: value for key, value in results.values.items() if key.startswith(facts)}
        protocol["seed"] = settings.get("corruptions_seed", 0)
    return json.dumps(protocol if owner != "splits" else {}, sort_keys=True)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
