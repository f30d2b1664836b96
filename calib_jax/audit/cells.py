"""Finds a CSV or TSV file's header, and reads the cells under it as text or as numbers."""

import csv
import gzip
import io
import itertools
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from calib_jax._text import decoded
from calib_jax.audit import columns
from calib_jax.audit.columns import Layout
from calib_jax.audit.saved import ReadOptions
from calib_jax.errors import InputError

MAX_BYTES = 2_000_000_000
_HEADER_WITHIN = 100  # lines
_SEPARATORS = ",;\t|"


class Cells:
    """A table's rows without the empty ones. Messages number rows as a spreadsheet does."""

    def __init__(self, path: Path, options: ReadOptions):
        self._path = path
        lines = io.StringIO(_text(path), newline=None)
        self._header_row, separator, self.header, self.layout = _find_header(path, lines, options)
        as_text = [i for i in (self.layout.label, self.layout.prediction) if isinstance(i, int)]
        spare = len(self.header)  # catches a separator at the end of each line, or a stray cell
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                frame = pd.read_csv(
                    lines,
                    sep=separator,
                    names=range(spare + 1),
                    index_col=False,
                    dtype=dict.fromkeys([*as_text, spare], str),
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
        self._frame = frame.dropna(how="all")
        if self._frame.empty:
            raise InputError(f"{path} has a header but no rows.")
        if (stray := self._frame[spare].notna().to_numpy()).any():
            raise InputError(
                f"{self.where(stray.argmax(), [])} has more cells than the header's {spare}. Quote "
                "any cell that holds the separator."
            )

    def where(self, row: int, indices: Sequence[int]) -> str:
        place = f"{self._path}, row {self._frame.index[row] + self._header_row + 1}"
        names = [repr(self.header[index]) for index in indices]
        if len(names) > 1:
            return f"{place}, columns {names[0]} to {names[-1]}"
        return ", column ".join([place, *names])

    def text(self, index: int) -> np.ndarray:
        cells = self._frame[index].fillna("").str.strip().to_numpy(str)
        self.refuse(cells == "", index, "the cell is empty")
        return cells

    def numbers(self, index: int) -> np.ndarray:
        """With decimal commas and percent signs understood."""
        cells = self._frame[index]
        self.refuse(cells.isna().to_numpy(), index, "the cell is empty")
        percent = np.full(len(cells), columns.is_percentage(self.header[index]))
        if cells.dtype.kind not in "fiub":
            cells = cells.astype(str).str.strip().str.replace("\N{MINUS SIGN}", "-")
            percent |= cells.str.endswith("%").to_numpy(bool)
            cells = cells.str.removesuffix("%").str.strip()
            if cells.str.contains(".", regex=False).any():
                grouped = cells.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").to_numpy(bool)
                self.refuse(grouped, index, "{} could hold a decimal comma or a thousands mark")
            cells = cells.str.replace(",", ".")
            self.refuse(
                pd.to_numeric(cells, errors="coerce").isna().to_numpy(), index, "{} is not a number"
            )
        values = np.asarray(cells.to_numpy(), float)
        # Rounded, so that 57% is the 0.57 that the file would otherwise hold.
        return np.where(percent, (values / 100).round(15), values)

    def refuse(self, bad: np.ndarray, index: int, fault: str) -> None:
        """Names the first bad cell of a column. `{}` in the fault stands for its content."""
        if bad.any():
            row = int(bad.argmax())
            more = f" ({bad.sum():,} rows are like it)" if bad.sum() > 1 else ""
            content = repr(str(self._frame[index].iloc[row])[:60])
            raise InputError(f"{self.where(row, [index])}: {fault.format(content)}{more}.")


def _text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            file.seek(MAX_BYTES)
            if file.read(1):
                raise InputError(
                    f"{path} holds more than {MAX_BYTES:,} bytes of text, the limit for a table. "
                    "Save the predictions as an .npz."
                )
            file.seek(0)
            content = file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} can't be read: {error}") from error
    if (text := decoded(content)) is None:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save the predictions as CSV, "
            "TSV, .npz or .npy, and end a gzipped file's name with .gz."
        )
    return text


def _find_header(
    path: Path, lines: io.StringIO, options: ReadOptions
) -> tuple[int, str, list[str], Layout]:
    """The first line that names the columns we need. `lines` is left just below it."""
    failures = []
    for row, line in enumerate(itertools.islice(iter(lines.readline, ""), _HEADER_WITHIN), start=1):
        for separator in _SEPARATORS:
            try:
                header = [
                    cell.strip()
                    for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                ]
            except csv.Error:
                continue
            try:
                if any(header):
                    return row, separator, header, columns.layout_of(header, options)
            except InputError as error:
                has_label = not isinstance(error, columns.NoLabelColumn)
                failures.append(
                    (
                        (has_label, sum(map(bool, header)), -row),
                        f"{path}, row {row}: the header {error}",
                    )
                )
    raise InputError(max(failures)[1] if failures else f"{path} is empty.")
