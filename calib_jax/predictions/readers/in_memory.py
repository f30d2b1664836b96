"""Presents a DataFrame, or a dict of arrays, as the named columns that a file would give."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables.headers import CLASS_LISTS, squeezed
from calib_jax.predictions.tables.named_columns import Column, Table


def as_source(data: Any, name: str, options: ReadOptions) -> Path | Table:
    if isinstance(data, str | os.PathLike):
        return Path(data)
    return table_of(data, name, options.limit_factor)


def table_of(data: Mapping[Any, Any], name: str, limit_factor: float) -> Table:
    """`name` is what messages call the data."""
    if not hasattr(data, "items"):
        raise InputError(
            f"{name} must be a path, a pandas DataFrame, or a dict of arrays such as "
            f'{{"probs": probs, "labels": labels}}, got {type(data).__name__}.'
        )
    columns = [Column.of_cells(str(key), values, Path(name)) for key, values in data.items()]
    lists = [x for x in columns if squeezed(x.name) in CLASS_LISTS]
    class_names = lists[0].values if lists and isinstance(data, Mapping) else None
    return Table(
        path=Path(name), columns=columns, limit_factor=limit_factor, class_names=class_names
    )
