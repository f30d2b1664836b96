"""From each run's results to means, ranks and paired gains."""

import collections
import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.runs import keys
from calib_jax.studies.plans import title
from calib_jax.studies.study_results import FINISHED

LEVEL = 0.95
_TIE = 1e-9  # differences this close are equal but for rounding


class Gain(NamedTuple):
    """The mean difference from the baseline, with a paired t interval.

    The interval is NaN with one pair, or if all pairs differ by the same amount, since that shows
    nothing of the noise.
    """

    mean: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return bool(self.low > 0 or self.high < 0)


@dataclasses.dataclass
class Row:
    """A variant at one swept value. `runs` are finished and on the same data; `others` are not.

    If its runs were made from different code or inputs, each `version` has a row, counted from 1.
    """

    variant: str
    swept: Json
    runs: list[Json]
    others: list[Json]
    is_scaled: bool = False
    published: Json = dataclasses.field(default_factory=dict)
    baseline: "Row | None" = None
    version: int | None = None

    @property
    def title(self) -> str:
        return title(self.variant, self.swept) + (
            f", version {self.version}" if self.version else ""
        )

    def by_seed(self, metric: str, field: str = "values") -> dict[int | None, float]:
        names, key = [metric], keys.describe(metric)
        if self.is_scaled:  # only a run with biases has a calibrated accuracy of its own
            names = [key.after_biases().column, key.after_scaling().column]
        stored = {run["seed"]: run.get(field, {}) for run in self.runs}
        found = {seed: x.get(names[0], x.get(names[-1])) for seed, x in stored.items()}
        return {seed: math.nan if value is None else value for seed, value in found.items()}

    def mean(self, metric: str, field: str = "values") -> float:
        return float(np.mean(list(self.by_seed(metric, field).values()))) if self.runs else math.nan

    def deviation(self, metric: str) -> float:
        values = list(self.by_seed(metric).values())
        return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan

    def gain(self, metric: str) -> Gain:
        if self.baseline is None:
            return Gain(math.nan, math.nan, math.nan)
        ours, theirs = self.by_seed(metric), self.baseline.by_seed(metric)
        if None in ours:  # an added row has no seed to pair by
            return Gain(self.mean(metric) - self.baseline.mean(metric), math.nan, math.nan)
        pairs = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
        mean = float(np.mean(pairs)) if pairs else math.nan
        # Chance decided which seeds a version has, and each version would be one more test.
        if self.version or self.baseline.version or len(pairs) < 2 or np.ptp(pairs) < _TIE:
            return Gain(mean, math.nan, math.nan)
        reach = stats.t.ppf((1 + LEVEL) / 2, len(pairs) - 1) * stats.sem(pairs)
        return Gain(mean, mean - reach, mean + reach)

    @property
    def seconds(self) -> float:
        found = [run["seconds"] for run in self.runs if "seconds" in run]
        return float(np.mean(found)) if found else math.nan

    @property
    def status(self) -> str:
        counts = collections.Counter(run["status"] for run in self.others)
        return ", ".join([str(len(self.runs)), *(f"{n} {status}" for status, n in counts.items())])


@dataclasses.dataclass
class Block:
    """The rows of one setting whose runs share their data and splits.

    `candidates` has every swept value, and `rows` only the selected one where a variant selects.
    """

    setting: str
    data: str
    metrics: list[str]
    rows: list[Row]
    candidates: list[Row]
    notes: list[str]
    user_metrics: Json

    def describe(self, metric: str) -> keys.ResultKey:
        return keys.describe(metric, self.user_metrics)

    @property
    def title(self) -> str:
        return " on ".join(part for part in (self.setting, self.data) if part) or "No finished runs"

    def rank(self, row: Row, metric: str) -> int | None:
        higher_is_better = self.describe(metric).metric.higher_is_better
        if higher_is_better is None or math.isnan(row.mean(metric)):
            return None
        sign = -1 if higher_is_better else 1
        return 1 + sum(sign * x.mean(metric) < sign * row.mean(metric) for x in self.rows)


def summarize(results: Json, baseline: str | None = None) -> list[Block]:
    study, blocks = results["study"], []
    if baseline is not None:
        titles = [title(run["variant"], run["swept"]) for run in results["runs"]]
        titles += [row.title for block in summarize(results) for row in block.rows]
        checks.choice("--baseline", baseline, dict.fromkeys([*study["variants"], *titles]))
    for setting in study["settings"]:
        groups = list(_by_data([run for run in results["runs"] if run["setting"] == setting]))
        for data, runs in groups:
            name = data.get("title", "") + (f" (data {data.get('hash')})" if groups[1:] else "")
            block = Block(
                setting, name, results["metrics"], [], [], [], results.get("user_metrics", {})
            )
            _fill(block, study, runs)
            _pair(block, study, baseline)
            if len(groups) > 1:
                block.notes.append(
                    "Other runs of this setting had other data, splits or scoring, so they have "
                    "their own table."
                )
            blocks.append(block)
    return blocks


def _by_data(runs: Sequence[Json]) -> Iterator[tuple[Json, list[Json]]]:
    """A run with no data yet goes with a finished one of its row, or else with the first."""
    finished = [run for run in runs if run["status"] == FINISHED]

    def data_of(run: Json) -> Json:
        same_row = [
            x for x in finished if (x["variant"], x["swept"]) == (run["variant"], run["swept"])
        ]
        return run.get("data") or next((x["data"] for x in same_row + finished), {})

    groups = collections.defaultdict(list)
    for run in runs:
        groups[data_of(run).get("hash")].append(run)
    return ((data_of(group[0]), group) for group in groups.values())


def _fill(block: Block, study: Json, runs: Sequence[Json]) -> None:
    rows: dict[tuple[str, str], Row] = {}
    for run in runs:
        key = run["variant"], json.dumps(run["swept"])
        row = rows.setdefault(key, Row(run["variant"], run["swept"], [], []))
        (row.runs if run["status"] == FINISHED else row.others).append(run)
        if run["status"] == "failed":
            block.notes.append(f"{row.title} with seed {run['seed']} failed: {run['cause']}")
    for row in rows.values():
        block.candidates += (versions := _by_version(row))
        if len(versions) > 1:
            seeds = "; ".join(
                f"version {x.version} has seeds {', '.join(str(run['seed']) for run in x.runs)}"
                for x in versions
            )
            block.notes.append(
                f"The runs of {row.title} differ in your code, a file or run that it reads, or "
                f"their starting weights, so they aren't pooled: {seeds}. Delete the outdated "
                "runs' folders, and sweep again."
            )
    block.notes += [*_warnings(block), *_gaps(block)]
    variants, published = study["variants"], study["settings"][block.setting]["published"]
    for name in dict.fromkeys([*variants, *(row.variant for row in block.candidates)]):
        source = variants.get(name, {}).get("scaled") or name
        chosen = [row for row in block.candidates if row.variant == source]
        if chosen and (metric := variants.get(source, {}).get("select")):
            chosen, note = _selected(chosen, block.describe(metric))
            if source == name:
                block.notes.append(note)
        for row in chosen:
            shown = dataclasses.replace(row, variant=name, is_scaled=source != name)
            shown.published = published.get(shown.title, {})
            block.rows.append(shown)


def _by_version(row: Row) -> list[Row]:
    """A run with no fingerprints has no version. It joins the others if those all agree."""
    by_version = collections.defaultdict(list)
    for run in row.runs:
        by_version[run.get("data", {}).get("version")].append(run)
    if len(by_version.keys() - {None}) < 2:
        return [row]
    return [
        dataclasses.replace(
            row, runs=runs, others=row.others if number == 1 else [], version=number
        )
        for number, runs in enumerate(by_version.values(), 1)
    ]


def _warnings(block: Block) -> Iterator[str]:
    """Each is given once, with the rows that it is about unless that is all of several."""
    trained = [row for row in block.candidates if any(x["seed"] is not None for x in row.runs)]
    titles = collections.defaultdict(list)
    for row in trained:
        for note in dict.fromkeys(note for run in row.runs for note in run.get("notes", [])):
            titles[note].append(row.title)
    for note, about in titles.items():
        yield note if len(about) == len(trained) > 1 else f"{', '.join(about)}: {note}"
    if any(run.get("is_final_epoch_only") for row in block.candidates for run in row.runs):
        yield (
            "Every value is of the final epoch, not a mean of the last ones, because some of this "
            "table's rows or columns exist only for that."
        )


def _gaps(block: Block) -> Iterator[str]:
    """Why a cell of finished runs is empty, or can't be compared with published ones."""
    runs = [(row, run) for row in block.candidates for run in row.runs]
    for row, run in runs:
        left_out, seed = run.get("left_out", []), run["seed"]
        if left_out:
            yield (
                f"{row.title} with seed {seed} lacks {', '.join(left_out)}, because it was scored "
                "with other keys than most runs."
            )
        for metric in block.metrics:
            has = {key: not math.isnan(x) for key, x in row.by_seed(metric).items()}
            if metric not in left_out and any(has.values()) and not has[seed]:
                missing = block.describe(metric).title
                yield f"{row.title} has no {missing} with seed {seed}, so it has no mean there."
    if any("corruptions" in run for _, run in runs):
        yield "The corrupted images were regenerated by TFDS, and aren't the published ImageNet-C."
    absent = [x for x in block.metrics if all(x not in run["values"] for _, run in runs)]
    if runs and absent:
        advice = (
            " With no test split, try --metrics=validation/ece." if "accuracy" in absent else ""
        )
        yield f"No run has {', '.join(absent)}.{advice}"


def _selected(rows: list[Row], key: keys.ResultKey) -> tuple[list[Row], str]:
    """The best on validation, once no run is still to come. A value with a failed run is out."""
    metric = key.column
    if any(row.version for row in rows):
        return rows, f"No value of {rows[0].variant} is selected until its runs have one version."
    complete = [
        row for row in rows if not math.isnan(row.mean(metric, "validation")) and not row.others
    ]
    if not complete or any(run["status"] != "failed" for row in rows for run in row.others):
        return rows, f"No value of {rows[0].variant} is selected until its runs have finished."
    sign = -1 if key.metric.higher_is_better else 1
    best = min(complete, key=lambda row: sign * row.mean(metric, "validation"))
    among = f"{len(complete)} of {len(rows)}" if len(complete) < len(rows) else len(rows)
    return [best], f"{best.title} is the best of {among} by validation {key.title}."


def _pair(block: Block, study: Json, asked: str | None) -> None:
    for row in block.rows:
        source = row.runs[0].get("made_from", row.variant) if row.runs else row.variant
        name = asked or study["variants"].get(source, study)["baseline"]
        options = [other for other in block.rows if name in (other.variant, other.title)]
        # A baseline that is swept too is met at the same values.
        same = [x for x in options if list(x.swept.values()) == list(row.swept.values())]
        if len(options := same or options) == 1 and options[0] is not row:
            row.baseline = options[0]
        elif len(options) > 1:
            block.notes.append(
                f"{row.title} has no gain, because {name} is several rows: name one as --baseline."
            )
