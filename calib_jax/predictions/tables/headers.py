"""What a reader must be told in order to find a table's header, and how its names are matched."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from calib_jax.errors import InputError

CLASS_LISTS = ("classnames", "classes")  # a file may list its classes under these names
_PUNCTUATION = re.compile(r"[\W_]+")


class NotTheHeader(InputError):
    """The row lacks the table's most basic column, so it is probably a title."""


class ColumnTypes(NamedTuple):
    """The positions of the columns that must be kept as text, and of those that must be numbers."""

    text_columns: Sequence[int]
    number_columns: Sequence[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The kind of table that is expected. By default, any.

    Attributes:
      column_types: takes a row's cells, and raises `InputError` unless they can be the header.
      are_column_names: whether a JSON object's keys name columns, rather than rows.
      formats, sheet_advice: for messages.
    """

    column_types: Callable[[Sequence[str]], ColumnTypes] = lambda header: ColumnTypes((), ())
    are_column_names: Callable[[Sequence[str]], bool] = lambda header: True
    formats: str = "CSV, TSV, JSON, JSON Lines, Parquet or .xlsx"
    sheet_advice: str = "Keep only one."
    sheet: str | None = None
    limit_factor: float = 1.0


def squeezed(name: str) -> str:
    """Returns the name in lower case, without spaces or punctuation."""
    return _PUNCTUATION.sub("", name.casefold())


def matching(header: Sequence[str], groups: Sequence[str], given: str | None = None) -> list[int]:
    """The columns that `given` names, or else those of the first group that has any, best first."""
    if given is None and not groups:
        return []
    if given is not None and given in header:
        return [index for index, name in enumerate(header) if name == given]
    places = collections.defaultdict(list)
    for index, name in enumerate(header):
        if name:
            places[squeezed(name)].append(index)
    for names in [group.split() for group in groups] if given is None else [[squeezed(given)]]:
        if indices := [index for name in names if name for index in places[name]]:
            return indices
    return []
