"""The table of named columns that every prediction file is read into, before interpretation."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from calib_jax._utils.records import Record
from calib_jax.errors import InputError
from calib_jax.metrics.rows import as_floats
from calib_jax.predictions.tables import limits, number_marks

EMPTY = "the cell is empty or holds NaN"
_EXACT_IN_A_FLOAT = 2**53
_MAX_VALUES_IN_A_CELL = 8
# Full-width digits and marks, and the typographer's minus sign.
_AS_ASCII = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}


class UnequalLists(InputError):
    """A column's lists differ in length, so they don't form an array."""


@dataclasses.dataclass(frozen=True)
class Column:
    """A column that is loaded only if it is needed.

    Attributes:
      num_values: the memory that it takes, in values of up to 8 bytes.
      is_wide: whether each row holds a list, as in an `[N, K]` array.
      stored: loads the cells with the types that the file gives them, where `load` would change
        those, as a list or an Arrow array.
    """

    name: str
    num_rows: int
    num_values: int
    is_wide: bool
    load: Callable[[], np.ndarray]
    stored: Callable[[], Any] | None = None

    @classmethod
    def of_series(cls, name: str, series: Any, path: Path) -> Self:
        """From a pandas Series, whose cells may be lists."""
        size = len(series)
        if series.dtype != object:
            return cls(name, size, size, False, lambda: exact_array(series))
        first: Any = next(iter(series.dropna()), None)
        if _is_list(first):
            load = functools.partial(_stacked, name, series, path)
            return cls(name, size, size * len(first), True, load, series.tolist)
        return cls(name, size, size, False, lambda: exact_array(series), series.tolist)

    @classmethod
    def of_cells(cls, name: str, cells: Any, path: Path) -> Self:
        """From a list, a Series or any library's array."""
        import pandas as pd

        if isinstance(cells, pd.Series):
            return cls.of_series(name, cells, path)
        try:
            array = np.atleast_1d(np.asarray(cells))
        except ValueError:  # lists of different lengths
            array = np.fromiter(cells, object)
        if array.dtype == object and array.ndim == 1:
            return cls.of_series(name, pd.Series(array, dtype=object), path)
        if array.dtype.name == "bfloat16":
            array = array.astype(np.float32)
        return cls(name, len(array), array.size, array.size > len(array), lambda: array)

    def is_plain(self, num_rows: int) -> bool:
        """Whether each row holds one short value, and not a list, an image or a document."""
        is_small = self.num_values <= _MAX_VALUES_IN_A_CELL * num_rows + 1000
        return self.num_rows == num_rows and is_small and not self.is_wide

    @functools.cached_property
    def values(self) -> np.ndarray:
        """`[N]`, or `[N, K]` with K above 1."""
        values = self.load()
        return values[:, 0] if values.shape[1:] == (1,) else values


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table(Record):
    """A file's columns.

    Attributes:
      row_numbers: what messages call each row; by default its index.
      noun: what messages call a column.
      class_names, fingerprint, full_fingerprint: what the file says beside its columns.
      remarks: sentences on how the file was read.
      decimal_marks: those that its scores are written with.
    """

    path: Path
    columns: Sequence[Column]
    limit_factor: float
    row_numbers: np.ndarray | None = None
    noun: str = "column"
    class_names: np.ndarray | None = None
    fingerprint: str | None = None
    full_fingerprint: str | None = None
    remarks: tuple[str, ...] = ()
    decimal_marks: frozenset[str] = frozenset(".")

    @property
    def header(self) -> list[str]:
        return [column.name for column in self.columns]

    def take(self, rows: np.ndarray, num_rows: int) -> Self:
        """Those rows of the columns that have `num_rows`. Messages keep the file's row numbers."""
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)

        def part(index: int, column: Column) -> Column:
            def load() -> np.ndarray:
                self.require_within_limits([index])
                return column.values[rows]

            if column.num_rows != num_rows:
                return column
            size = column.num_values * len(rows) // num_rows
            return Column(column.name, len(rows), size, column.is_wide, load)

        numbers = np.arange(num_rows) if self.row_numbers is None else self.row_numbers
        columns = [part(index, column) for index, column in enumerate(self.columns)]
        return self.replace(columns=columns, row_numbers=numbers[rows])

    def require_within_limits(self, indices: Iterable[int]) -> None:
        columns = [self.columns[index] for index in indices]
        for unit, count in (
            ("rows", max(column.num_rows for column in columns)),
            ("values", sum(column.num_values for column in columns)),
        ):
            limits.require_within(self.path, unit, count, self.limit_factor)

    def require_a_row_each(self, num_labels: int, *indices: int) -> None:
        for column in (self.columns[index] for index in indices):
            if column.num_rows != num_labels or not column.num_rows:
                raise InputError(
                    f"{self.path} has {column.num_rows:,} rows of {column.name} and "
                    f"{num_labels:,} labels."
                )

    def named(self, indices: Iterable[int]) -> str:
        """Such as "column 'label'" or "columns 'prob_0' to 'prob_9'"."""
        first, *others = (repr(self.columns[index].name) for index in indices)
        return f"{self.noun}s {first} to {others[-1]}" if others else f"{self.noun} {first}"

    def where(self, row: int | np.integer, indices: Iterable[int]) -> str:
        return f"{self.path}, row {self.row_number(row)}, {self.named(indices)}"

    def row_number(self, row: int | np.integer) -> int:
        return int(row if self.row_numbers is None else self.row_numbers[row])

    def values(self, index: int) -> np.ndarray:
        self.require_within_limits([index])
        values = self.columns[index].values
        if values.ndim > 2 or not values.size or values.dtype.kind not in "biufOSU":
            raise InputError(
                f"{self.path}, {self.named([index])}: expected numbers or text, of shape [rows] or "
                f"[rows, classes], but it is {values.dtype} of shape {values.shape}."
            )
        return values

    def numbers(self, index: int, form: str | None = None) -> np.ndarray:
        """As floats, with decimal commas, thousands marks and percent signs understood.

        `form` is "logits" or "probs" for scores, and None for other numbers, such as weights.
        """
        values, is_percent = self.values(index), np.array(False)
        if values.dtype.kind in "OSU":
            values, is_percent = self._parsed(index, may_be_large=form is None)
        values = as_floats(values)
        self.refuse(np.isnan(values.max(axis=tuple(range(1, values.ndim)))), index, EMPTY)
        name = self.columns[index].name
        # After a digit, the sign may belong to a class's name, as in "prob_over 50%".
        if form == "probs" and "%" in name and (re.search(r"(?<!\d)%", name) or values.max() > 1.5):
            is_percent = np.array(True)
        if not is_percent.any():
            return values
        # Rounded, so that 57% is the 0.57 that the file would otherwise hold.
        return np.where(is_percent, (values.astype(float) / 100).round(15), values)

    def refuse(self, is_bad: np.ndarray, index: int, fault: str) -> None:
        """Names the first bad cell of a column. `{}` in the fault stands for its content."""
        if is_bad.any():
            place = np.unravel_index(is_bad.argmax(), is_bad.shape)
            count = np.count_nonzero(is_bad.reshape(len(is_bad), -1).any(axis=1))
            more = f" ({count:,} rows are like it)" if count > 1 else ""
            content = repr(str(self.columns[index].values[place])[:60])
            where = self.where(int(place[0]), [index])
            raise InputError(f"{where}: {fault.format(content)}{more}.")

    def _parsed(self, index: int, may_be_large: bool) -> tuple[np.ndarray, Any]:
        """The numbers in a column of text, and which of them had a percent sign."""
        import pandas as pd

        shape, cells = self.values(index).shape, pd.Series(self.values(index).ravel())

        def flags(series: Any) -> np.ndarray:
            return series.to_numpy(bool).reshape(shape)

        self.refuse(flags(cells.isna()), index, EMPTY)
        cells = cells.astype(str).str.translate(_AS_ASCII).str.strip()
        cells = cells.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)  # as in accounts
        is_percent = flags(cells.str.endswith("%"))
        cells = cells.str.removesuffix("%").str.strip()
        cells, is_unclear = number_marks.with_decimal_points(
            cells, self.decimal_marks, may_be_large
        )
        self.refuse(
            flags(is_unclear),
            index,
            "{} could hold a decimal mark or a thousands mark. Save the file with no thousands "
            "marks, and with decimal points in every column",
        )
        is_text = pd.to_numeric(cells, errors="coerce").isna()
        self.refuse(flags(is_text), index, "{} is not a number")
        return np.asarray(cells.to_numpy(), float).reshape(shape), is_percent


def require_equal_lengths(name: str, lengths: np.ndarray, path: Path) -> None:
    if (differs := lengths != lengths[0]).any():
        raise UnequalLists(
            f"{path}, row {differs.argmax()}, column {name!r}: the list has "
            f"{lengths[differs.argmax()]} values, where the first row's has {lengths[0]}."
        )


def exact_array(series: Any) -> np.ndarray:
    """A Series as NumPy's nearest type, unless that would round large integers beside a null."""
    values = series.infer_objects().to_numpy()
    is_rounded = values.dtype.kind == "f" and series.dtype.kind != "f"
    if is_rounded and (abs(values) >= _EXACT_IN_A_FLOAT).any():
        return series.astype(object).to_numpy()
    return values


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or bool(getattr(cell, "ndim", 0))


def _stacked(name: str, series: Any, path: Path) -> np.ndarray:
    import pandas as pd

    rows: list[Any] = [cell if _is_list(cell) else [] for cell in series]
    require_equal_lengths(name, np.array([len(row) for row in rows]), path)
    if len({getattr(row, "shape", None) for row in rows}) == 1 and hasattr(rows[0], "shape"):
        values = np.stack(rows)
        return values.astype(np.float32) if values.dtype.name == "bfloat16" else values
    return pd.Series([value for row in rows for value in row]).to_numpy().reshape(len(rows), -1)
