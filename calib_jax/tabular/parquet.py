"""Reads a Parquet file as named columns."""

import collections
import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from calib_jax.errors import InputError
from calib_jax.tabular.headers import TableOptions
from calib_jax.tabular.named_columns import Column, Table, require_equal_lengths


def read_parquet(path: Path, options: TableOptions) -> Table:
    """A struct's fields become columns named like `probs.cat`."""
    with _explained(path):
        file = parquet.ParquetFile(path)
        sizes = _sizes(file.metadata)

    @functools.cache
    def read(field: str) -> Any:
        return file.read([field]).flatten()

    def load(field: str, name: str) -> np.ndarray:
        with _explained(path):
            cells = read(field).column(name)
            if not _is_list(cells.type):
                return cells.to_pandas().to_numpy()
            lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
            values = compute.list_flatten(cells).to_pandas().to_numpy()
        require_equal_lengths(name, lengths, path)
        return values.reshape(len(lengths), -1)

    if not (num_rows := file.metadata.num_rows):
        raise InputError(f"{path} has no rows.")
    columns = [
        Column(
            name=part.name,
            num_rows=num_rows,
            num_values=sizes[part.name],
            is_wide=_is_list(part.type),
            load=functools.partial(load, field.name, part.name),
        )
        for field in file.schema_arrow
        for part in field.flatten()
    ]
    return Table(path=path, columns=columns, limit_factor=options.limit_factor)


def _sizes(metadata: Any) -> collections.Counter[str]:
    """Each column's number of values, from the file's footer."""
    sizes = collections.Counter[str]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            size = max(chunk.num_values, chunk.total_uncompressed_size // 16)
            sizes[chunk.path_in_schema.partition(".list.")[0]] += size
    return sizes


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} can't be read as a Parquet file: {error}") from error
