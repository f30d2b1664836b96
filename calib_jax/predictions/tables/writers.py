"""Writes named columns as CSV, JSON Lines or Parquet, keeping their values and types.

A column is a list, a NumPy array or an Arrow array. No DataFrame is made of them, since pandas
makes floats of integers beside a null.
"""

import base64
import io
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from calib_jax._utils.text import csv_text


def file_content(columns: Mapping[str, Any], suffix: str) -> bytes:
    """`suffix` is ".csv", ".jsonl" or ".parquet"."""
    if suffix == ".parquet":
        import pyarrow as pa  # the light install lacks it
        from pyarrow import parquet

        table = pa.table({name: _as_arrow(cells) for name, cells in columns.items()})
        parquet.write_table(table, buffer := io.BytesIO())
        return buffer.getvalue()
    if suffix == ".jsonl":
        records = (dict(zip(columns, row, strict=True)) for row in _rows(columns))
        return "".join(f"{json.dumps(record)}\n" for record in records).encode()
    return csv_text(csv_rows(columns), is_for_a_file=True).encode()


def csv_rows(columns: Mapping[str, Any]) -> Iterator[list[Any]]:
    """The header, and then each row."""
    yield list(columns)
    for row in _rows(columns):
        yield ["" if cell is None else _flat(cell) for cell in row]


def _rows(columns: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    return zip(*(map(_plain, _as_list(cells)) for cells in columns.values()), strict=True)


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
