"""Reads a Parquet file as named columns."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from calib_jax.errors import InputError
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.headers import TableOptions
from calib_jax.predictions.tables.named_columns import (
    Column,
    Table,
    exact_array,
    require_equal_lengths,
)

_SPARK_VECTOR = ["type", "size", "indices", "values"]


def read_parquet(path: Path, options: TableOptions) -> Table:
    """A struct's fields become columns named like `probs.cat`."""
    with _explained(path):
        file = parquet.ParquetFile(path)
        sizes = _sizes(file.metadata)

    @functools.cache
    def read(field: str) -> Any:
        return file.read([field]).column(field)

    def stored(field: Any, place: int) -> Any:
        with _explained(path):
            cells = read(field.name)
            return cells.flatten()[place] if _has_fields(field.type) else cells

    def load(field: Any, place: int, name: str) -> np.ndarray:
        cells = stored(field, place)
        with _explained(path):
            if _is_spark_vector(cells.type):
                return _of_spark_vectors(cells, name, path, options.limit_factor)
            return _as_array(cells, name, path)

    if not (num_rows := file.metadata.num_rows):
        raise InputError(f"{path} has no rows.")
    columns = [
        Column(
            name=part.name,
            num_rows=num_rows,
            num_values=sizes[part.name],
            is_wide=_is_list(_storage(part.type)) or _is_spark_vector(part.type),
            load=functools.partial(load, field, place, part.name),
            stored=functools.partial(stored, field, place),
        )
        for field in file.schema_arrow
        for place, part in enumerate(field.flatten() if _has_fields(field.type) else [field])
    ]
    return Table(path=path, columns=columns, limit_factor=options.limit_factor)


def _as_array(cells: Any, name: str, path: Path) -> np.ndarray:
    """Lists and tensors give further axes, but none of length 1."""
    shape, kind = [len(cells)], cells.type
    if _is_list(_storage(kind)):
        cells = cells.cast(_storage(kind))
    while _is_list(cells.type):
        lengths = _lengths(cells)
        require_equal_lengths(name, lengths, path)
        shape.append(lengths[0])
        cells = compute.list_flatten(cells)
        if not len(cells):
            break
    if isinstance(kind, pa.FixedShapeTensorType):
        shape[1:] = kind.shape
    series = cells.to_pandas(integer_object_nulls=True)
    values = exact_array(series) if pa.types.is_integer(cells.type) else series.to_numpy()
    return values.reshape(shape[0], *(size for size in shape[1:] if size != 1))


def _of_spark_vectors(cells: Any, name: str, path: Path, limit_factor: float) -> np.ndarray:
    """A dense vector has only values. A sparse one has a size, and its values' indices too."""
    _, sizes, indices, values = cells.flatten()
    counts, is_sparse = _lengths(values), sizes.is_valid().to_numpy()
    widths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts)
    require_equal_lengths(name, widths, path)
    limits.require_within(path, "values", len(widths) * int(widths[0]), limit_factor)
    rows = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    places[is_sparse[rows]] = compute.list_flatten(indices).to_numpy()
    array = np.zeros((len(widths), widths[0]))
    array[rows, places] = compute.list_flatten(values).to_numpy()
    return array


def _lengths(lists: Any) -> np.ndarray:
    return compute.list_value_length(lists).fill_null(0).to_numpy()


def _sizes(metadata: Any) -> collections.Counter[str]:
    """Each column's number of values, with those nested in it, from the file's footer."""
    sizes = collections.Counter[str]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            size = max(chunk.num_values, chunk.total_uncompressed_size // 16)
            for name in itertools.accumulate(chunk.path_in_schema.split("."), "{}.{}".format):
                sizes[name] += size
    return sizes


def _storage(kind: Any) -> Any:
    """The plain type behind an extension type, such as a tensor."""
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_spark_vector(kind: Any) -> bool:
    return isinstance(kind, pa.StructType) and [field.name for field in kind] == _SPARK_VECTOR


def _has_fields(kind: Any) -> bool:
    return isinstance(kind, pa.StructType) and not _is_spark_vector(kind)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, LookupError, ValueError) as error:
        raise InputError(f"{path} can't be read as a Parquet file: {error}") from error
