"""Presents a DataFrame, or a dict of arrays, as the named columns that a file would give."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from calib_jax.audit.read_options import ReadOptions
from calib_jax.errors import InputError
from calib_jax.tabular.headers import CLASS_LISTS, squeezed
from calib_jax.tabular.named_columns import Column, Table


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
    columns = [_column(str(key), values, name) for key, values in data.items()]
    lists = [x.values for x in columns if squeezed(x.name) in CLASS_LISTS]
    class_names = lists[0] if lists and isinstance(data, Mapping) else None
    return Table(
        path=Path(name), columns=columns, limit_factor=limit_factor, class_names=class_names
    )


def _column(title: str, values: Any, name: str) -> Column:
    try:
        array = np.atleast_1d(np.asarray(values))
        if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
            array = np.stack(list(array))
    except ValueError as error:
        raise InputError(f"{name}, column {title!r}: the rows have different lengths.") from error
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    is_wide = array.size > len(array)
    return Column(title, len(array), array.size, is_wide, functools.partial(np.asarray, array))
