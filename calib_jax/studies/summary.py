"""From each run's results to means, ranks and paired gains."""

import collections
import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from calib_jax._utils import checks
from calib_jax._utils.records import Record
from calib_jax._utils.storage import Json
from calib_jax.runs import keys
from calib_jax.studies.definition import Study, Variant
from calib_jax.studies.plans import title
from calib_jax.studies.records import FAILED, Identity, RunResult, StudyResults
from calib_jax.studies.verdict_rule import LEVEL

_TIE = 1e-9  # differences this close are equal but for rounding
_OTHER_DATA = (
    "Other runs of this setting had other data, splits or scoring, so they have their own table."
)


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


@dataclasses.dataclass(frozen=True)
class Row(Record):
    """A variant at one swept value. `runs` are finished and on the same data; `others` are not.

    If its runs were made from different code or inputs, each `version` has a row, counted from 1.
    """

    variant: str
    swept: Json
    runs: list[RunResult]
    others: list[RunResult]
    is_scaled: bool = False
    published: Json = dataclasses.field(default_factory=dict)
    baseline: "Row | None" = None
    version: int | None = None

    @property
    def title(self) -> str:
        name = title(self.variant, self.swept)
        return f"{name}, version {self.version}" if self.version else name

    def stored(self, metric: str, field: str) -> dict[int | None, Any]:
        """By seed, the metric's entry in this field of each run, or None."""
        names, key = [metric], keys.describe(metric)
        if self.is_scaled:  # only a run with biases has a calibrated accuracy of its own
            names = [key.after_biases().column, key.after_scaling().column]
        stored = {run.seed: getattr(run, field) for run in self.runs}
        return {seed: x.get(names[0], x.get(names[-1])) for seed, x in stored.items()}

    def by_seed(self, metric: str, field: str = "values") -> dict[int | None, float]:
        found = self.stored(metric, field)
        return {seed: math.nan if value is None else value for seed, value in found.items()}

    def mean(self, metric: str, field: str = "values") -> float:
        return float(np.mean(list(self.by_seed(metric, field).values()))) if self.runs else math.nan

    def deviation(self, metric: str) -> float:
        values = list(self.by_seed(metric).values())
        return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan

    def gain(self, metric: str) -> Gain:
        if self.baseline is None:
            return Gain(math.nan, math.nan, math.nan)
        if None in self.by_seed(metric):  # an added row has no seed to pair by
            return Gain(self.mean(metric) - self.baseline.mean(metric), math.nan, math.nan)
        return mean_gain([self], metric)

    @property
    def seconds(self) -> float:
        found = [run.seconds for run in self.runs if run.seconds is not None]
        return float(np.mean(found)) if found else math.nan

    @property
    def status(self) -> str:
        counts = collections.Counter(run.status for run in self.others)
        return ", ".join([str(len(self.runs)), *(f"{n} {status}" for status, n in counts.items())])


def mean_gain(rows: Sequence[Row], metric: str) -> Gain:
    """The mean of these rows' gains over their baselines, on the seeds that they all have."""
    baselines = [row.baseline for row in rows if row.baseline]
    ours, theirs = ([row.by_seed(metric) for row in side] for side in (rows, baselines))
    pairs = [
        np.mean([a[seed] - b[seed] for a, b in zip(ours, theirs, strict=True)])
        for seed in ours[0]
        if all(seed in values for values in ours + theirs)
    ]
    mean = float(np.mean(pairs)) if pairs else math.nan
    # Chance decided which seeds a version has, and each version would be one more test.
    if any(row.version for row in (*rows, *baselines)) or len(pairs) < 2 or np.ptp(pairs) < _TIE:
        return Gain(mean, math.nan, math.nan)
    reach = stats.t.ppf((1 + LEVEL) / 2, len(pairs) - 1) * stats.sem(pairs)
    return Gain(mean, mean - reach, mean + reach)


@dataclasses.dataclass(frozen=True)
class Block(Record):
    """The rows of one setting whose runs share their data and splits.

    `candidates` has every swept value, and `rows` only the selected one where a variant selects.
    `config_data` is the setting's `data`, which the settings of a paper's backbones share.
    """

    setting: str
    data: str
    metrics: Sequence[str]
    rows: list[Row]
    candidates: list[Row]
    notes: list[str]
    user_metrics: Json
    config_data: str = ""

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


def summarize(results: StudyResults, baseline: str | None = None) -> list[Block]:
    if baseline is not None:
        titles = [title(run.variant, run.swept) for run in results.runs]
        titles += [row.title for block in summarize(results) for row in block.rows]
        checks.choice("`baseline`", baseline, dict.fromkeys([*results.study.variants, *titles]))
    blocks = []
    for setting in results.study.settings:
        groups = _by_data([run for run in results.runs if run.setting == setting])
        for data, runs in groups:
            block = _with_rows(_candidates(results, setting, data.title, runs), results.study)
            block = _with_baselines(block, results.study, baseline)
            if len(groups) > 1:
                name = f"{data.title} (data {data.hash})"
                block = block.replace(data=name, notes=[*block.notes, _OTHER_DATA])
            blocks.append(block)
    return blocks


def _by_data(runs: Sequence[RunResult]) -> list[tuple[Identity, list[RunResult]]]:
    """A run with no data yet goes with a finished one of its row, or else with the first."""
    finished = [run for run in runs if run.is_finished]
    groups: dict[str, tuple[Identity, list[RunResult]]] = {}
    for run in runs:
        same_row = [x for x in finished if (x.variant, x.swept) == (run.variant, run.swept)]
        data = run.data if run.is_finished else [*same_row, *finished, run][0].data
        groups.setdefault(data.hash, (data, []))[1].append(run)
    return list(groups.values())


def _candidates(results: StudyResults, setting: str, data: str, runs: list[RunResult]) -> Block:
    """A block with a candidate for each variant, swept value and version, and no `rows` yet."""
    by_row, candidates, notes = collections.defaultdict(list), [], []
    for run in runs:
        by_row[run.variant, json.dumps(run.swept)].append(run)
        if run.status == FAILED:
            name = title(run.variant, run.swept)
            notes.append(f"{name} with seed {run.seed} failed: {run.cause}")
    for group in by_row.values():
        finished = [run for run in group if run.is_finished]
        row = Row(
            group[0].variant, group[0].swept, finished, [x for x in group if not x.is_finished]
        )
        candidates += (versions := _by_version(row))
        if len(versions) > 1:
            seeds = "; ".join(
                f"version {x.version} has seeds {', '.join(str(run.seed) for run in x.runs)}"
                for x in versions
            )
            notes.append(
                f"The runs of {row.title} differ in your code, a file or run that it reads, or "
                f"their starting weights, so they aren't pooled: {seeds}. Delete the outdated "
                "runs' folders, and sweep again."
            )
    return Block(setting, data, results.metrics, [], candidates, notes, results.user_metrics)


def _with_rows(block: Block, study: Study) -> Block:
    """Selects among each variant's swept values, and adds the temperature-scaled variants."""
    rows, notes = [], [*block.notes, *_warnings(block), *_gaps(block)]
    published = study.settings[block.setting].published
    for name in dict.fromkeys([*study.variants, *(row.variant for row in block.candidates)]):
        source = study.variants.get(name, Variant()).scaled or name
        chosen = [row for row in block.candidates if row.variant == source]
        if chosen and (metric := study.variants.get(source, Variant()).select):
            chosen, note = _selected(chosen, block.describe(metric))
            if source == name:
                notes.append(note)
        for row in chosen:
            shown = row.replace(variant=name, is_scaled=source != name)
            rows.append(shown.replace(published=published.get(shown.title, {})))
    return block.replace(rows=rows, notes=notes, config_data=study.settings[block.setting].data)


def _by_version(row: Row) -> list[Row]:
    """A run with no fingerprints has no version. It joins the others if those all agree."""
    by_version = collections.defaultdict(list)
    for run in row.runs:
        by_version[run.data.version].append(run)
    if len(by_version.keys() - {None}) < 2:
        return [row]
    return [
        row.replace(runs=runs, others=row.others if number == 1 else [], version=number)
        for number, runs in enumerate(by_version.values(), 1)
    ]


def _warnings(block: Block) -> Iterator[str]:
    """Each is given once, with the rows that it is about unless that is all of several."""
    trained = [row.title for row in block.candidates if any(x.seed is not None for x in row.runs)]
    titles = collections.defaultdict(list)
    for row in block.candidates:
        for note in dict.fromkeys(note for run in row.runs for note in run.notes):
            titles[note].append(row.title)
    for note, about in titles.items():
        yield note if about == trained and len(about) > 1 else f"{', '.join(about)}: {note}"
    if any(run.is_final_epoch_only for row in block.candidates for run in row.runs):
        yield (
            "Every value is of the final epoch, not a mean of the last ones, because some of this "
            "table's rows or columns exist only for that."
        )


def _gaps(block: Block) -> Iterator[str]:
    """Why a cell of finished runs is empty, or can't be compared with published ones."""
    runs = [(row, run) for row in block.candidates for run in row.runs]
    for row, run in runs:
        left_out, seed = run.left_out, run.seed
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
    if any(run.corruptions for _, run in runs):
        yield "The corrupted images were regenerated by TFDS, and aren't the published ImageNet-C."
    absent = [x for x in block.metrics if all(x not in run.values for _, run in runs)]
    if runs and absent:
        advice = " With no test split, try `metrics='validation/ece'`."
        yield f"No run has {', '.join(absent)}.{advice if 'accuracy' in absent else ''}"


def _selected(rows: list[Row], key: keys.ResultKey) -> tuple[list[Row], str]:
    """The best on validation, once no run is still to come. A value with a failed run is out."""
    metric = key.column
    if any(row.version for row in rows):
        return rows, f"No value of {rows[0].variant} is selected until its runs have one version."
    complete = [
        row for row in rows if not math.isnan(row.mean(metric, "validation")) and not row.others
    ]
    if not complete or any(run.status != FAILED for row in rows for run in row.others):
        return rows, f"No value of {rows[0].variant} is selected until its runs have finished."
    sign = -1 if key.metric.higher_is_better else 1
    best = min(complete, key=lambda row: sign * row.mean(metric, "validation"))
    among = f"{len(complete)} of {len(rows)}" if len(complete) < len(rows) else len(rows)
    return [best], f"{best.title} is the best of {among} by validation {key.title}."


def _with_baselines(block: Block, study: Study, asked: str | None) -> Block:
    rows, notes = [], list(block.notes)
    for row in block.rows:
        source = (row.runs and row.runs[0].made_from) or row.variant
        name = asked or study.variants.get(source, study).baseline
        options = [other for other in block.rows if name in (other.variant, other.title)]
        # A baseline that is swept too is met at the same values.
        same = [x for x in options if list(x.swept.values()) == list(row.swept.values())]
        options = same or options
        is_paired = len(options) == 1 and options[0] is not row
        rows.append(row.replace(baseline=options[0]) if is_paired else row)
        if len(options) > 1:
            notes.append(
                f"{row.title} has no gain, because {name} is several rows: name one as `baseline`."
            )
    return block.replace(rows=rows, notes=notes)
