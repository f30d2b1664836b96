"""Lays a summary out as tables of text."""

import math
from collections.abc import Callable, Iterator, Sequence

from calib_jax.experiment.reports.text import Table
from calib_jax.studies.summary import LEVEL, Block, Row


def tables(blocks: Sequence[Block]) -> Iterator[Table]:
    for block in blocks:
        yield _means(block)
        if paired := [row for row in block.rows if row.baseline]:
            yield _gains(block, paired)
        if rows := [row for row in block.rows if row.published.keys() & set(block.metrics)]:
            cells = [
                [row.title, *(_published(block, row, x) for x in block.metrics)] for row in rows
            ]
            yield Table("Published", ["Method", *_titles(block)], cells, "The paper's results.")


def _means(block: Block) -> Table:
    def cell(row: Row, name: str) -> str:
        show, deviation = _formatter(block, name), row.deviation(name)
        if math.isnan(row.mean(name)):
            return "n/a"
        spread = "" if math.isnan(deviation) else f" ± {show(deviation)}"
        rank = block.rank(row, name)
        return show(row.mean(name)) + spread + (f" ({rank})" if rank else "")

    def floor(name: str) -> str:
        found = [x for row in block.rows if not math.isnan(x := row.mean(name, "noise_floors"))]
        ends = (min(found), max(found)) if found else ()
        return " to ".join(dict.fromkeys(map(_formatter(block, name), ends)))

    rows = []
    for row in block.rows:
        time = "" if math.isnan(row.seconds) else f"{row.seconds:,.0f} s"
        rows.append([row.title, *(cell(row, name) for name in block.metrics), row.status, time])
    units = {key.title: key.metric.unit for key in map(block.describe, block.metrics)}
    plain = ", ".join(title for title, unit in units.items() if unit != "fraction")
    note = "Mean ± standard deviation over seeds (rank), in percent"
    note += f" except for {plain}." if plain else "."
    if any(floors := [floor(name) for name in block.metrics]):
        rows.append(["Noise floor", *floors, "", ""])
        note += " The noise floor is what a calibrated model with a row's confidences would show."
    if hardware := sorted({run.hardware for row in block.rows for run in row.runs} - {""}):
        note += f" Time is of a run's epochs, on {' or '.join(hardware)}."
    header = ["Method", *_titles(block), "Runs", "Time"]
    return Table(block.title, header, rows, " ".join([note, *block.notes]))


def _gains(block: Block, paired: Sequence[Row]) -> Table:
    def cell(row: Row, name: str) -> str:
        gain, show = row.gain(name), _formatter(block, name, "+")
        if math.isnan(gain.low):
            return "n/a" if math.isnan(gain.mean) else show(gain.mean)
        star = " *" if gain.is_clear else ""
        return f"{show(gain.mean)} ({show(gain.low)}, {show(gain.high)}){star}"

    rows = [
        [f"{row.title} vs {row.baseline.title}", *(cell(row, name) for name in block.metrics)]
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


def _published(block: Block, row: Row, name: str) -> str:
    scale = 100 if block.describe(name).metric.unit == "fraction" else 1
    return f"{scale * row.published[name]:g}" if name in row.published else ""


def _formatter(block: Block, name: str, sign: str = "") -> Callable[[float], str]:
    is_percentage = block.describe(name).metric.unit == "fraction"
    return lambda value: f"{100 * value:{sign}.2f}" if is_percentage else f"{value:{sign}.3f}"
