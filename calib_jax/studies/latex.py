"""Writes a study's tables as booktabs tabulars, to go straight into a paper."""

import math
from collections.abc import Iterator, Sequence

from pylatexenc.latexencode import unicode_to_latex
from tabulate import LATEX_ESCAPE_RULES

from calib_jax._utils.text import printable
from calib_jax.experiment.reports.text import Table
from calib_jax.studies import tables
from calib_jax.studies.summary import Block, Row
from calib_jax.studies.verdict_rule import LEVEL

# A row that began with [ or * would be read as part of the line break before it.
_ESCAPES = {**LATEX_ESCAPE_RULES, "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_ARROWS = {True: r" $\uparrow$", False: r" $\downarrow$", None: ""}


def render(blocks: Sequence[Block], *, bookkeeping: bool) -> str:
    """One tabular for each block. `bookkeeping` adds the noise floor, the runs and their time."""
    parts = [_results(block, bookkeeping) for block in blocks]
    return "\n".join([*parts, *map(plain, tables.average_gains(blocks))])


def plain(table: Table) -> str:
    header, *rows = ([_escape(cell) for cell in row] for row in (table.header, *table.rows))
    columns = "".join(side[0] for side in tables.alignment(table))
    return _tabular([table.title, table.note], columns, header, [rows])


def _results(block: Block, bookkeeping: bool) -> str:
    keys = [block.describe(name) for name in block.metrics]
    header = ["Method", *(_escape(x.title) + _ARROWS[x.metric.higher_is_better] for x in keys)]
    sections = [[line for row in block.rows for line in _lines(block, row, bookkeeping)]]
    if bookkeeping:
        header += ["Runs", "Time"]
        if any(floors := tables.noise_floors(block)):
            sections.append([["Noise floor", *floors]])
    caption = (
        f"Mean and standard deviation over seeds, {tables.units(block)}. The best is in bold. "
        f"Under a row is the {LEVEL:.0%} t interval of its difference from its baseline, paired "
        "over seeds; a star marks one that excludes 0."
    )
    runs = "; ".join(f"{row.title}: {row.status}" for row in block.rows)
    comments = [block.title, caption, f"Runs. {runs}.", *block.notes]
    return _tabular(comments, "l" + "c" * (len(header) - 1), header, sections)


def _lines(block: Block, row: Row, bookkeeping: bool) -> Iterator[list[str]]:
    more = [_escape(row.status), tables.duration(row)] if bookkeeping else []
    yield [_escape(row.title), *(_mean(block, row, name) for name in block.metrics), *more]
    if row.baseline and any(intervals := [_interval(block, row, x) for x in block.metrics]):
        yield _small([rf"\quad vs {_escape(row.baseline.title)}", *intervals])
    if any(published := [tables.published(block, row, name) for name in block.metrics]):
        marks = [tables.ACE_MARK * block.describe(x).title.endswith("ACE") for x in block.metrics]
        cells = [cell and cell + mark for cell, mark in zip(published, marks, strict=True)]
        yield _small([r"\quad published", *cells])


def _mean(block: Block, row: Row, name: str) -> str:
    if math.isnan(mean := row.mean(name)):
        return "--"
    show, deviation = tables.formatter(block, name), row.deviation(name)
    best = {show(x.mean(name)) for x in block.rows if block.rank(x, name) == 1}
    text = rf"\mathbf{{{show(mean)}}}" if show(mean) in best else show(mean)
    return f"${text}$" if math.isnan(deviation) else rf"${text} \pm {show(deviation)}$"


def _interval(block: Block, row: Row, name: str) -> str:
    gain, show = row.gain(name), tables.formatter(block, name, "+")
    star = "^{*}" if gain.is_clear else ""
    return "" if math.isnan(gain.low) else f"$({show(gain.low)}, {show(gain.high)}){star}$"


def _small(cells: Sequence[str]) -> list[str]:
    return [cell and rf"{{\scriptsize {cell}}}" for cell in cells]


def _tabular(
    comments: Sequence[str], columns: str, header: list[str], sections: list[list[list[str]]]
) -> str:
    lines = [r"% It needs \usepackage{booktabs}.", *(f"% {_escape(x)}" for x in comments)]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", " & ".join(header) + r" \\"]
    for section in sections:
        lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in section)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _escape(text: str) -> str:
    escaped = printable(text).translate(str.maketrans(_ESCAPES))
    return unicode_to_latex(escaped, non_ascii_only=True, unknown_char_warning=False)
