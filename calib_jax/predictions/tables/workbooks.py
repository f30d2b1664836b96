"""Reads a sheet of an `.xlsx` workbook as named columns."""

import contextlib
import csv
import dataclasses
import functools
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import openpyxl

from calib_jax._utils import checks
from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.tables import cells, limits
from calib_jax.predictions.tables.headers import TableOptions
from calib_jax.predictions.tables.named_columns import Table

# In a number format: quoted text, an escaped mark, padding as wide as a mark, and a locale.
_LITERALS = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]')


def read_workbook(path: Path, options: TableOptions) -> Table:
    """A sheet can have a title and empty rows as a CSV file can, so it is read as one."""
    sheets = _sheets_as_csv(path, options)
    headers, failures = {}, []
    for name, content in sheets.items():
        try:
            headers[name] = cells.find_header(path, content, options)
        except InputError as error:
            failures.append((len(content), f"In the sheet {name!r} of {error}"))
    if not headers:
        raise InputError(max(failures)[1] if failures else f"{path} has no sheets.")
    if len(headers) > 1:
        raise InputError(
            f"{path} has suitable tables in the sheets {listed(list(headers))}. "
            f"{options.sheet_advice}"
        )
    ((name, header),) = headers.items()
    table = cells.parse(path, sheets[name], header, options)
    return _with_stored_cells(table, name, header).replace(
        remarks=(f"The sheet is {name!r}.", *table.remarks),
        decimal_marks=table.decimal_marks | {"."},  # as `_cell_text` writes a number
    )


def _with_stored_cells(table: Table, sheet_name: str, header: cells.Header) -> Table:
    """Lets each column give its numbers, dates and text as the workbook holds them."""
    if header.separator != "," or table.remarks:  # the sheet's cells aren't the table's
        return table

    @functools.cache
    def rows() -> list[tuple[Any, ...]]:
        with _opened(table.path) as workbook:
            (sheet := workbook[sheet_name]).reset_dimensions()
            return list(sheet.iter_rows(max_col=len(table.columns), values_only=True))

    def stored(index: int) -> list[Any]:
        assert table.row_numbers is not None
        return [rows()[number - 1][index] for number in table.row_numbers]

    columns = [
        dataclasses.replace(column, stored=functools.partial(stored, index))
        for index, column in enumerate(table.columns)
    ]
    return table.replace(columns=columns)


def _opened(path: Path) -> contextlib.closing:
    return contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True))


def _sheets_as_csv(path: Path, options: TableOptions) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limits.require_within(path, "bytes of text", size, options.limit_factor)
        with _opened(path) as workbook:
            sheets = {sheet.title: sheet for sheet in workbook.worksheets}
            if options.sheet is not None:
                checks.choice("`sheet`", options.sheet, sheets)
                sheets = {options.sheet: sheets[options.sheet]}
            return {name: _as_csv(path, sheet, options) for name, sheet in sheets.items()}
    except InputError:
        raise
    except Exception as error:  # openpyxl and its XML parser raise many kinds
        raise InputError(f"{path} can't be read as an Excel workbook: {error}") from error


def _as_csv(path: Path, sheet: Any, options: TableOptions) -> bytes:
    sheet.reset_dimensions()  # some programs write wrong ones, and rows would be lost
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for row in sheet.iter_rows():
        writer.writerow(map(_cell_text, row))
        limits.require_within(path, "bytes of text", text.tell(), options.limit_factor, False)
    return text.getvalue().encode()


def _cell_text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type == "n" and "%" in (shown := cell.number_format):
        # As it is shown, so that a header's % isn't applied twice. Only a bare % multiplies.
        if "%" in _LITERALS.sub("", shown):
            return f"{100 * cell.value}%"
        if "%" in re.sub(r"[_*]%", "", shown):
            return f"{cell.value}%"
    return " ".join(str(cell.value).splitlines())
