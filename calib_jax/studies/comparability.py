"""Decides which runs' results may be averaged or compared."""

import collections
import hashlib
import json
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from calib_jax._utils.storage import Json
from calib_jax.config import user_modules
from calib_jax.config.sections import Config
from calib_jax.experiment import input_fingerprints
from calib_jax.runs.keys import ResultKey
from calib_jax.runs.results import Results
from calib_jax.runs.stored_run import StoredRun


class FinishedRun(NamedTuple):
    stored: StoredRun
    config: Config


Scored = Sequence[tuple[Json, FinishedRun]]  # each run's record in the table, and the run


def scoring_keys(config: Config) -> Json:
    """The keys that change what the plain metrics mean."""
    names = ("last_epochs", "num_bins", "threshold", "temperature_objective")
    return {name: getattr(config.evaluation, name) for name in names}


def identity(run: FinishedRun) -> Json:
    """Runs share a table only if their `hash` is equal, and a row only if their `version` is."""
    data = run.stored.dataset
    sizes = ", ".join(f"{size:,} {split}" for split, size in reversed(data.sizes.items()))
    content = json.dumps([data.fingerprints, scoring_keys(run.config)], sort_keys=True)
    found = {"title": f"{data.name}: {sizes}", "hash": _short_hash(content)}
    code = run.stored.user_code.values()
    sources = [*code, run.stored.user_inputs, run.stored.starting_weights]
    digests = sorted({digest for by_path in sources for digest in by_path.values()})
    return found | ({"version": _short_hash(" ".join(digests))} if digests else {})


def notes(run: FinishedRun) -> Iterator[str]:
    """All that a run warned of or said about its data, and what has changed since it was made."""
    yield from run.stored.all_warnings
    yield from run.stored.dataset.notes
    code = run.stored.user_code | run.stored.results.user_code
    changes = [f"The code of {x}" for x in user_modules.changed(code, user_modules.on_disk(code))]
    changes += input_fingerprints.changed(run.stored.user_inputs | run.stored.results.user_inputs)
    for change in changes:
        yield f"{change} has changed since these results were made."


def separate_changed_files(runs: Scored) -> None:
    """Gives runs different identities if their sampled files match but the others don't.

    Runs that recorded no full fingerprints join the others if those all agree.
    """
    peers = collections.defaultdict(list)
    for record, run in runs:
        if digests := run.stored.dataset.full_fingerprints:
            peers[record["data"]["hash"]].append((record, json.dumps(digests, sort_keys=True)))
    for shared, group in peers.items():
        if len({full for _, full in group}) > 1:
            for record, full in group:
                record["data"]["hash"] = _short_hash(shared + full)


def drop_differently_evaluated(runs: Scored, columns: Sequence[ResultKey]) -> None:
    """Drops a metric from runs that were evaluated differently from the majority.

    Runs that differ by design, in their setting or in a swept evaluation key, aren't compared.
    """
    for column in columns:
        peers = collections.defaultdict(list)
        for record, run in runs:
            if column.column in record["values"]:
                swept = [x for x in record["swept"].items() if x[0].startswith("evaluation.")]
                design = record["setting"], record["data"]["hash"], str(swept)
                peers[design].append((record, _protocol(column, run.stored.results)))
        for group in peers.values():
            usual = statistics.mode(protocol for _, protocol in group)
            for record in (record for record, protocol in group if protocol != usual):
                for form in (column, column.after_scaling()):
                    record["values"].pop(form.column, None)
                record.setdefault("left_out", []).append(column.column)


def _protocol(column: ResultKey, results: Results) -> str:
    """The settings behind a result, but for those that are part of a method or name a place."""
    owner = results.owner_of(column.stored)
    settings = results.evaluations[owner]["settings"] if owner else {}
    ignored = ("inference_samples", "mixup_concentration", "mixup_draws", "fingerprint", "ood_dir")
    protocol = {key: value for key, value in settings.items() if key not in ignored}
    if column.corruption:  # the sets that were scored say more than the keys that chose them
        facts = (f"{column.subset}/types_partial", f"{column.subset}/examples_")
        protocol = {key: value for key, value in results.values.items() if key.startswith(facts)}
        protocol["seed"] = settings.get("corruptions_seed", 0)
    return json.dumps(protocol if owner != "splits" else {}, sort_keys=True)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
