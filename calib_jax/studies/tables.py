"""Lays a summary out as tables of text."""

import collections
import math
from collections.abc import Callable, Iterator, Sequence

from calib_jax.experiment.reports.text import Table
from calib_jax.studies.claims import Verdict
from calib_jax.studies.summary import Block, Gain, Row, mean_gain
from calib_jax.studies.verdict_rule import LEVEL

ACE_MARK = " (all bins)"
_VERDICT_NUMBERS = ("Difference", "Margin", "Seeds")  # the verdicts' other columns are text
_PUBLISHED = "The paper's results."


def tables(blocks: Sequence[Block]) -> Iterator[Table]:
    for block in blocks:
        yield _means(block)
        if paired := [row for row in block.rows if row.baseline]:
            yield _gains(block, paired)
        if rows := [row for row in block.rows if row.published.keys() & set(block.metrics)]:
            cells = [
                [row.title, *(published(block, row, x) for x in block.metrics)] for row in rows
            ]
            yield _marking_ace(Table("Published", ["Method", *_titles(block)], cells, _PUBLISHED))
    yield from average_gains(blocks)


def alignment(table: Table) -> list[str]:
    numbers = _VERDICT_NUMBERS if table.header[0] == "Claim" else table.header[1:]
    return ["left", *("right" if title in numbers else "left" for title in table.header[1:])]


def average_gains(blocks: Sequence[Block]) -> Iterator[Table]:
    for data in dict.fromkeys(block.config_data for block in blocks if block.config_data):
        sharing = [block for block in blocks if block.config_data == data]
        if len(sharing) == len({block.setting for block in sharing}) > 1:
            yield from _average_gains(data, sharing)


def verdict_table(verdicts: Sequence[Verdict]) -> Table:
    has_settings = any(verdict.setting for verdict in verdicts)
    header = ["Claim", *["Setting"] * has_settings, "Verdict", "Comparison", "Metric"]
    header += ["Difference", "Margin", "Seeds", "To decide it"]
    rows = []
    for x in verdicts:
        scale, digits = (100, 2) if x.key.metric.unit == "fraction" else (1, 3)
        mean, low, high = (
            f"{scale * value:+.{digits}f}" for value in (x.difference, x.low, x.high)
        )
        shown = "" if math.isnan(x.difference) else mean
        shown += "" if math.isnan(x.low) else f" ({low}, {high})"
        seeds = f"about {x.more_seeds} more seed{'s' * (x.more_seeds > 1)}" if x.more_seeds else ""
        rows.append(
            [
                *(x.name, *[x.setting] * has_settings, x.outcome),
                f"{x.claim.variant} vs {x.claim.baseline}",
                *(f"{x.key.title}, {x.claim.expect}", shown, f"{scale * x.claim.margin:g}"),
                *(f"{x.num_seeds} of {x.num_planned}", x.obstacle or seeds),
            ]
        )
    note = (
        f"The difference has a {LEVEL:.0%} interval, which counts the noise of the seeds, of the "
        "test set and of the data that a temperature is fitted on. Fractions are in points. The "
        "margin is the smallest difference that matters. Each claim is a test of its own."
    )
    data = dict.fromkeys(f"Data of {x.data}." for x in verdicts if x.data)
    notes = dict.fromkeys(note for verdict in verdicts for note in verdict.notes)
    return Table("Verdicts", header, rows, " ".join([note, *data, *notes]))


def _marking_ace(table: Table) -> Table:
    header = [title + ACE_MARK if title.endswith("ACE") else title for title in table.header]
    note = " Its ACE divides by all the bins, and ours by those that aren't empty."
    return table._replace(header=header, note=table.note + note * (header != table.header))


def _average_gains(data: str, blocks: Sequence[Block]) -> Iterator[Table]:
    """As the MIT paper's "Avg. gain" rows, which average over the backbones."""
    by_title = collections.defaultdict(list)
    for row in (row for block in blocks for row in block.rows):
        if row.baseline and row.runs and row.runs[0].seed is not None:
            by_title[f"{row.title} vs {row.baseline.title}"].append(row)
    first = blocks[0]
    cells = [
        [title, *(_gain_cell(first, name, mean_gain(rows, name)) for name in first.metrics)]
        for title, rows in by_title.items()
        if len(rows) == len(blocks)
    ]
    if cells:
        note = f"The mean over {', '.join(x.setting for x in blocks)}, on the seeds that all have."
        yield Table(f"Average gain on {data}", ["Method", *_titles(first)], cells, note)


def _gain_cell(block: Block, name: str, gain: Gain) -> str:
    show = formatter(block, name, "+")
    if math.isnan(gain.low):
        return "n/a" if math.isnan(gain.mean) else show(gain.mean)
    star = " *" if gain.is_clear else ""
    return f"{show(gain.mean)} ({show(gain.low)}, {show(gain.high)}){star}"


def _means(block: Block) -> Table:
    def cell(row: Row, name: str) -> str:
        show, deviation = formatter(block, name), row.deviation(name)
        if math.isnan(row.mean(name)):
            return "n/a"
        spread = "" if math.isnan(deviation) else f" ± {show(deviation)}"
        rank = block.rank(row, name)
        return show(row.mean(name)) + spread + (f" ({rank})" if rank else "")

    rows = [
        [row.title, *(cell(row, name) for name in block.metrics), row.status, duration(row)]
        for row in block.rows
    ]
    note = f"Mean ± standard deviation over seeds (rank), {units(block)}."
    if any(floors := noise_floors(block)):
        rows.append(["Noise floor", *floors, "", ""])
        note += " The noise floor is what a calibrated model with a row's confidences would show."
    if hardware := sorted({run.hardware for row in block.rows for run in row.runs} - {""}):
        note += f" Time is of a run's epochs, on {' or '.join(hardware)}."
    header = ["Method", *_titles(block), "Runs", "Time"]
    return Table(block.title, header, rows, " ".join([note, *block.notes]))


def noise_floors(block: Block) -> list[str]:
    def floor(name: str) -> str:
        found = [x for row in block.rows if not math.isnan(x := row.mean(name, "noise_floors"))]
        ends = (min(found), max(found)) if found else ()
        return " to ".join(dict.fromkeys(map(formatter(block, name), ends)))

    return [floor(name) for name in block.metrics]


def duration(row: Row) -> str:
    return "" if math.isnan(row.seconds) else f"{row.seconds:,.0f} s"


def units(block: Block) -> str:
    keys = map(block.describe, block.metrics)
    plain = ", ".join(dict.fromkeys(key.title for key in keys if key.metric.unit != "fraction"))
    return f"in percent except for {plain}" if plain else "in percent"


def _gains(block: Block, paired: Sequence[Row]) -> Table:
    rows = [
        [
            f"{row.title} vs {row.baseline.title}",
            *(_gain_cell(block, name, row.gain(name)) for name in block.metrics),
        ]
        for row in paired
        if row.baseline
    ]
    note = (
        f"The difference, with its {LEVEL:.0%} t interval, paired over seeds. A star marks one "
        "that excludes 0. Each is a test of its own, on one test set. There is no interval "
        "with one seed, or where all seeds give the same difference."
    )
    return Table("Gain over the baseline", ["Method", *_titles(block)], rows, note)


def _titles(block: Block) -> list[str]:
    return [block.describe(name).title for name in block.metrics]


def published(block: Block, row: Row, name: str) -> str:
    scale = 100 if block.describe(name).metric.unit == "fraction" else 1
    return f"{scale * row.published[name]:g}" if name in row.published else ""


def formatter(block: Block, name: str, sign: str = "") -> Callable[[float], str]:
    is_percentage = block.describe(name).metric.unit == "fraction"
    return lambda value: f"{100 * value:{sign}.2f}" if is_percentage else f"{value:{sign}.3f}"
