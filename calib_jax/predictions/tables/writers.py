"""Writes named columns as CSV, JSON Lines or Parquet, keeping their values and types.

A column is a list, a NumPy array or an Arrow array. No DataFrame is made of them, since pandas
makes floats of integers beside a null.
"""

import base64
import io
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
import pandas as pd

from calib_jax._utils.text import csv_cell

_CELLS_AT_ONCE = 2**16
_PLAIN_TEXT = re.compile(r"[\w ./:]*")  # it needs neither quotes nor an apostrophe


def file_content(columns: Mapping[str, Any], suffix: str) -> bytes | Iterator[bytes]:
    """`suffix` is ".csv", ".jsonl" or ".parquet"."""
    if suffix == ".parquet":
        import pyarrow as pa  # the light install lacks it
        from pyarrow import parquet

        table = pa.table({name: _as_arrow(cells) for name, cells in columns.items()})
        parquet.write_table(table, buffer := io.BytesIO())
        return buffer.getvalue()
    if suffix == ".jsonl":
        return map(_json_lines, _blocks(columns))
    return map(str.encode, csv_blocks(columns))


def csv_blocks(columns: Mapping[str, Any], *, is_for_a_terminal: bool = False) -> Iterator[str]:
    """The header, and then some rows at a time, so that the whole text is never in memory."""
    for block in itertools.chain([{name: [name] for name in columns}], _blocks(columns)):
        rows = zip(*(_csv_cells(x, is_for_a_terminal) for x in block.values()), strict=True)
        yield "\n".join(map(",".join, rows)) + "\n"


def _blocks(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    step = max(1, _CELLS_AT_ONCE // len(columns))
    for start in range(0, len(next(iter(columns.values()))), step):
        yield {name: cells[start : start + step] for name, cells in columns.items()}


def _json_lines(columns: Mapping[str, Any]) -> bytes:
    rows = zip(*(map(_plain, _as_list(cells)) for cells in columns.values()), strict=True)
    return "".join(f"{json.dumps(dict(zip(columns, x, strict=True)))}\n" for x in rows).encode()


def _csv_cells(column: Any, is_for_a_terminal: bool) -> list[str]:
    is_an_array = isinstance(column, np.ndarray) and column.ndim == 1
    if is_an_array and column.dtype.kind in "iuf" and np.isfinite(column).all():
        # As exact as repr, and over ten times as fast.
        return orjson.dumps(column.tolist()).decode()[1:-1].split(",")
    cells = _as_list(column)
    if set(map(type, cells)) == {str} and _PLAIN_TEXT.fullmatch("".join(cells)):
        return cells
    # Class names and sets are a few objects, each in many rows.
    keys = list(map(id, cells))
    distinct = dict(zip(keys, cells, strict=True))
    texts = {key: csv_cell(_flat(_plain(x)), is_for_a_terminal) for key, x in distinct.items()}
    return list(map(texts.__getitem__, keys))


def _as_list(cells: Any) -> list[Any]:
    if not isinstance(cells, np.ndarray):
        return cells if isinstance(cells, list) else cells.to_pylist()
    if cells.ndim == 1 and cells.dtype.name.endswith("[ns]"):  # NumPy would give integers
        return [None if time is pd.NaT else time for time in pd.Series(cells)]
    return cells.tolist()


def _as_arrow(cells: Any) -> Any:
    import pyarrow as pa

    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if isinstance(cells, np.ndarray) and cells.ndim > 1:
        cells = list(cells) if cells.ndim == 2 else cells.tolist()
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # No one type holds them all, as with numbers beside words. Text loses no value.
        return pa.array([None if x is None else str(_flat(x)) for x in map(_plain, cells)])


def _plain(cell: Any) -> Any:
    """As a type that JSON has."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else cell
    if cell is None or isinstance(cell, str | int):
        return cell
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    if isinstance(cell, dict):
        return {name: _plain(value) for name, value in cell.items()}
    return base64.b64encode(cell).decode() if isinstance(cell, bytes) else str(cell)


def _flat(cell: Any) -> Any:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell
