"""Reads delimited text as named columns: finds the header, and the cells under it."""

import csv
import gzip
import io
import itertools
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from calib_jax._utils.text import decoded, from_spreadsheet_text
from calib_jax.errors import InputError
from calib_jax.predictions.tables import headers, limits, number_marks
from calib_jax.predictions.tables.headers import TableOptions
from calib_jax.predictions.tables.named_columns import Column, Table

_MAX_HEADER_LINES = 100
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 1000, 10  # of the scores, to find the decimal mark
_SEPARATORS = ",;\t|"
# Line breaks occur only inside quotes, and quotes only around complete cells.
_WELL_QUOTED_ROW = re.compile(r'(?:[^"\n]++|(?<![^,;\t| ])"(?:[^"]++|"")*+"(?![^,;\t| \n]))*+\n?')
_NUMBER = re.compile(r"\s*[+-]?[\d.,]+(e[+-]?\d+)?\s*%?\s*", re.IGNORECASE)


class Header(NamedTuple):
    line_number: int
    separator: str
    names: list[str]
    layout: headers.ColumnTypes


def read_text(path: Path, options: TableOptions) -> str:
    """The file's text, unzipped if its name ends in .gz, with plain line ends."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            max_bytes = limits.limit("bytes of text", options.limit_factor)
            file.seek(max_bytes)
            if file.read(1):
                size = max(max_bytes + 1, path.stat().st_size)
                limits.require_within(path, "bytes of text", size, options.limit_factor, False)
            file.seek(0)
            text = decoded(file.read())
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} can't be read: {error}") from error
    if text is None:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as {options.formats} "
            "under a name with that ending, and end a gzipped file's name with .gz."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def find_header(path: Path, content: bytes, options: TableOptions) -> Header:
    """Finds the first row that names the required columns, and the separator that it uses."""
    lines = [line.decode() for line in itertools.islice(io.BytesIO(content), _MAX_HEADER_LINES)]
    numbered, failures = list(_candidate_rows(lines)), []
    # Spaces, which R and NumPy write by default, come last: any title has them too.
    attempts = [*itertools.product(numbered, _SEPARATORS), *itertools.product(numbered, " ")]
    for (number, line), separator in attempts:
        names = _split(line.strip().removeprefix("#") if separator == " " else line, separator)
        try:
            if any(names):
                return Header(number, separator, names, options.column_types(names))
        except limits.PastLimit as error:
            raise InputError(f"{path} {error}") from error
        except InputError as error:
            has_label = not isinstance(error, headers.NotTheHeader)
            closeness = (separator != " ", has_label, sum(map(bool, names)), -number)
            failures.append((closeness, f"{path}, row {number}: the header {error}"))
    raise InputError(max(failures)[1] if failures else f"{path} is empty.")


def _candidate_rows(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yields each row that could be the header, with the number of its last line.

    A quoted column name may hold a line break. A line with an unclosed quote is therefore first
    tried together with the lines that close it, and then alone.
    """
    for start, line in enumerate(lines):
        if line.count('"') % 2:
            ends = (i + 1 for i in range(start + 1, len(lines)) if lines[i].count('"') % 2)
            end = next(ends, None)
            if end and _WELL_QUOTED_ROW.fullmatch(text := "".join(lines[start:end])):
                yield end, text
        yield start + 1, line


def parse(path: Path, content: bytes, header: Header, options: TableOptions) -> Table:
    """Reads the non-empty rows below the header, numbered as in a spreadsheet."""
    width, num_lines = len(header.names), content.count(b"\n") - header.line_number
    for unit, count in (("rows", num_lines), ("values", num_lines * width)):
        limits.require_within(path, unit, count, options.limit_factor)
    _refuse_stray_quotes(path, content, header)
    frame = _read_cells(path, content, header, first_column=0)
    remarks: tuple[str, ...] = ()
    if has_names := _has_row_names(frame):
        frame = _read_cells(path, content, header, first_column=1)
        remarks = ("Each row begins with a name that has no header, as R writes it.",)
        scores = frame[header.layout.number_columns]
        # With decimal commas, a row of a comma-separated file has a cell too many as well.
        has_fractions = any(dtype.kind not in "iu" for dtype in scores.dtypes)
        if header.separator == "," and not has_fractions:
            raise _too_many_cells(path, frame.index[0], header)
    elif (is_stray := frame[width].notna()).any():
        raise _too_many_cells(path, is_stray.idxmax(), header)
    sample = (frame[i].head(_SAMPLE_ROWS) for i in header.layout.number_columns[:_SAMPLE_COLUMNS])
    marks = number_marks.decimal_marks([str(cell) for cells in sample for cell in cells.tolist()])
    floats = [i for i, dtype in frame.dtypes.items() if dtype.kind == "f" and 0 <= i < width]
    if marks == {","} and floats:  # pandas has taken 1.000 for 1
        layout = header.layout._replace(text_columns=[*header.layout.text_columns, *floats])
        frame = _read_cells(path, content, header._replace(layout=layout), int(has_names))
    if b"'" in content:  # an apostrophe keeps a spreadsheet from running a cell as a formula
        for index in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
            cells = frame[index]
            if (is_escaped := cells.astype(str).str.startswith("'", na=False)).any():
                frame[index] = cells.mask(is_escaped, cells[is_escaped].map(from_spreadsheet_text))
    return Table(
        path=path,
        columns=[Column.of_series(name, frame[i], path) for i, name in enumerate(header.names)],
        decimal_marks=marks,
        limit_factor=options.limit_factor,
        row_numbers=frame.index.to_numpy() + header.line_number + 1,
        remarks=remarks,
    )


def _read_cells(path: Path, content: bytes, header: Header, first_column: int) -> Any:
    """A frame with one column more than the header has, to catch a stray cell."""
    names = range(len(header.names) + 1)
    spare = names[0] if first_column else names[-1]
    as_text = [spare, *(index + first_column for index in header.layout.text_columns)]
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                _below(content, header),
                sep=header.separator,
                names=names,
                index_col=False,
                dtype=dict.fromkeys(as_text, str),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"{path} has an unclosed quote, or a row with more cells than its header. "
            f"Counting lines from below the header: {str(error).strip()}"
        ) from error
    frame.columns -= first_column
    is_empty = frame.isna().all(axis=1)
    if is_empty.all():
        raise InputError(f"{path} has a header but no rows.")
    return frame[~is_empty].copy() if is_empty.any() else frame


def _has_row_names(frame: Any) -> bool:
    """R's `write.table` gives every row one more cell than the header, and no two the same name."""
    if len(frame) < 2 or frame.iloc[:, -1].isna().any():
        return False
    names = frame[0].astype(str)
    is_fraction = names.str.fullmatch(r"-?\d+\.\d*[1-9]\d*(e-?\d+)?")
    return names.is_unique and not is_fraction.any()


def _too_many_cells(path: Path, row: int, header: Header) -> InputError:
    return InputError(
        f"{path}, row {row + header.line_number + 1} has more cells than the header's "
        f"{len(header.names)}. Quote any cell that holds the separator."
    )


def _refuse_stray_quotes(path: Path, content: bytes, header: Header) -> None:
    """A quote that opens a cell by mistake swallows every row up to the next quote."""
    if b'"' not in content or not any(line.count(b'"') % 2 for line in _below(content, header)):
        return

    def is_a_row(line: str) -> bool:
        cells = _split(line.replace('"', "", line.count('"') % 2), header.separator)
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        has_a_number_in_place = any(
            _NUMBER.fullmatch(cell)
            for index in header.layout.number_columns[-1:]
            for cell in cells[index : index + 2]  # the second is in place after R's row names
        )
        return (
            len(cells) - len(header.names) in (0, 1)
            and numbers >= len(header.layout.number_columns)
            and (has_a_number_in_place or not header.layout.number_columns)
        )

    number = header.line_number + 1
    for lines in _lines_of_each_row(content, header):
        if len(lines) > 1 and sum(map(is_a_row, lines)) > 1:
            raise InputError(
                f'{path}, line {number}: a cell begins with a stray quote ("), which makes one row '
                f"of lines {number} to {number + len(lines) - 1}. Remove the quote, or put the "
                "cell in quotes and double the one inside it."
            )
        number += len(lines)


def _lines_of_each_row(content: bytes, header: Header) -> Iterator[list[str]]:
    """A row has several lines if a quoted cell holds a line break."""
    consumed: list[str] = []

    def lines() -> Iterator[str]:
        for line in _below(content, header):
            consumed.append(line.decode())
            yield consumed[-1]

    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        for _ in csv.reader(lines(), delimiter=header.separator, skipinitialspace=True):
            yield consumed.copy()
            consumed.clear()
    finally:
        csv.field_size_limit(usual_limit)


def _below(content: bytes, header: Header) -> io.BytesIO:
    file = io.BytesIO(content)
    for _ in range(header.line_number):
        file.readline()
    return file


def _split(line: str, separator: str) -> list[str]:
    try:
        cells: Sequence[str] = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [from_spreadsheet_text(cell.strip()) for cell in cells]
