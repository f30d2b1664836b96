"""Reads JSON and JSON Lines as named columns."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calib_jax.errors import InputError
from calib_jax.predictions.tables import headers, limits
from calib_jax.predictions.tables.cells import read_text
from calib_jax.predictions.tables.headers import TableOptions
from calib_jax.predictions.tables.named_columns import Column, Table

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')  # an unclosed string runs to the end
_NOT_SPACE = re.compile(r"\S")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_MEMORY_PER_VALUE = 8  # a Python object in a list or dict, over a number in an array


def read_json(path: Path, options: TableOptions) -> Table:
    """Takes a list of records, a record on each line, or an object that holds the columns."""
    try:
        return _of_documents(path, _documents(path, options), options)
    except RecursionError as error:  # possible only after `limit_factor` has raised our own limit
        raise InputError(
            f"{path} has too many levels of nesting to be read. Save a flat record for each "
            "example."
        ) from error


def _of_documents(path: Path, documents: list[Any], options: TableOptions) -> Table:
    has_lines = len(documents) != 1 or re.search(r"(?i)\.(jsonl|ndjson)(\.gz)?$", path.name)
    is_one_array = len(documents) == 1 and isinstance(documents[0], list)
    data = documents if has_lines and not is_one_array else documents[0]
    if not isinstance(data, dict):
        return _of_records(path, data, options)
    lists = {name: value for name, value in data.items() if isinstance(value, list) and value}
    by_name = {headers.squeezed(name): value for name, value in lists.items()}
    names = next(
        (pd.Series(by_name[x]).to_numpy() for x in headers.CLASS_LISTS if x in by_name), None
    )
    records = _records_within(data, options)
    if records is not None:
        return _of_records(path, records, options).replace(class_names=names)
    table_columns = []
    for name, cells in _fields(data):
        if isinstance(cells, list) and cells:
            frame = _frame([{name: cell} for cell in cells])
            table_columns += [Column.of_series(title, frame[title], path) for title in frame]
    return Table(
        path=path, columns=table_columns, limit_factor=options.limit_factor, class_names=names
    )


def _records_within(data: dict[str, Any], options: TableOptions) -> list[Any] | None:
    """The records, in the layouts that pandas writes or under a single key."""
    values = list(data.values())
    if isinstance(data.get("columns"), list) and isinstance(data.get("data"), list):
        names = [str(name) for name in data["columns"]]
        return [
            dict(zip(names, row, strict=True))
            if isinstance(row, list) and len(row) == len(names)
            else row
            for row in data["data"]
        ]
    if values and all(isinstance(value, dict) for value in values):
        if not options.are_column_names(list(data)):
            return values
        rows = dict.fromkeys(row for cells in values for row in cells)
        return [{name: cells.get(row) for name, cells in data.items()} for row in rows]
    nested = [x for x in values if isinstance(x, list) and x and isinstance(x[0], dict)]
    is_wrapped = len(nested) == 1 and not options.are_column_names(list(data))
    return nested[0] if is_wrapped else None


def _of_records(path: Path, records: Any, options: TableOptions) -> Table:
    if not isinstance(records, list) or not any(records):
        raise InputError(f"{path} holds no records. Save a list with an object for each example.")
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(
                f'{path}, row {index}: expected an object such as {{"label": 1, "prob": 0.8}}, got '
                f"{record!r:.60}."
            )
    # Records with different keys each widen every row.
    width = len({name for record in records for name in record})
    limits.require_within(path, "values", len(records) * width, options.limit_factor)
    frame = _frame(records).dropna(how="all")
    return Table(
        path=path,
        columns=[Column.of_series(name, frame[name], path) for name in frame],
        limit_factor=options.limit_factor,
        row_numbers=frame.index.to_numpy(),
    )


def _frame(records: list[dict[str, Any]]) -> Any:
    """The values stay Python's own, since pandas makes floats of integers beside a null."""
    return pd.DataFrame([dict(_fields(record)) for record in records], dtype=object)


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A nested object's fields get names like `probs.cat`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _documents(path: Path, options: TableOptions) -> list[Any]:
    """Each JSON value in the file. Some tools write a record on each line of a `.json` too."""
    text = read_text(path, options)
    _require_within_limits(path, text, options)
    documents, decoder, position = [], json.JSONDecoder(), 0
    try:
        while start := _NOT_SPACE.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            documents.append(document)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    return documents


def _require_within_limits(path: Path, text: str, options: TableOptions) -> None:
    structure = _STRING.sub(b"", text.encode())
    brackets = np.frombuffer(structure.translate(None, _NOT_BRACKETS), np.uint8)
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    depth = np.cumsum(2 * opens.view(np.int8) - 1, dtype=np.int32).max(initial=0)
    limits.require_within(path, "levels of nesting", int(depth), options.limit_factor)
    size = _MEMORY_PER_VALUE * (structure.count(b",") + len(brackets))
    name = f"{path}, where a JSON value counts as {_MEMORY_PER_VALUE},"
    limits.require_within(name, "values", size, options.limit_factor)
