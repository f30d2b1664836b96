"""Writes a study's tables for a terminal or a file, keeping users' names as text."""

import re
from collections.abc import Callable, Sequence

import pandas
from tabulate import tabulate

from calib_jax._utils.text import csv_text, printable
from calib_jax.experiment.reports.text import Table
from calib_jax.studies import frames, latex, tables
from calib_jax.studies.claims import Verdict
from calib_jax.studies.summary import Block


def render(blocks: Sequence[Block], form: str, *, bookkeeping: bool = False) -> str:
    """Only LaTeX leaves out the `bookkeeping`."""
    if form == "latex":
        return latex.render(blocks, bookkeeping=bookkeeping)
    if form == "csv":
        return _csv(frames.data_frame(blocks))
    return "\n".join(_text(table, form) for table in tables.tables(blocks))


def render_verdicts(verdicts: Sequence[Verdict], form: str) -> str:
    if form == "csv":
        return _csv(frames.verdict_frame(verdicts))
    return _text(tables.verdict_table(verdicts), form)


def _csv(frame: pandas.DataFrame) -> str:
    return csv_text(
        [list(frame), *frame.astype(object).where(frame.notna(), "").to_numpy().tolist()]
    )


def _text(table: Table, form: str) -> str:
    if form == "latex":
        return latex.plain(table)
    return {"terminal": _terminal, "markdown": _markdown}[form](table) + "\n"


def _terminal(table: Table) -> str:
    return "\n\n".join(
        [printable(table.title), _grid(table, "simple", printable), printable(table.note)]
    )


def markdown_grid(table: Table) -> str:
    return _grid(table, "pipe", _markdown_text)


def _markdown(table: Table) -> str:
    title, note = map(_markdown_text, (table.title, table.note))
    return f"**{title}**\n\n{markdown_grid(table)}\n\n{note}"


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", printable(text))


def _grid(table: Table, style: str, escape: Callable[[str], str]) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    return tabulate(rows, header, style, disable_numparse=True, colalign=tables.alignment(table))
