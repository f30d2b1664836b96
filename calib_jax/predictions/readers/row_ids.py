"""Reads which example each row is, and counts a repeated row once."""

import contextlib

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import column_names
from calib_jax.predictions.readers.column_names import NoSuchColumn
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.headers import matching
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import as_text

_TOLERANCE = 1e-5  # the same example in another batch may round differently


def with_ids(
    predictions: Predictions,
    table: Table,
    options: ReadOptions,
    *,
    are_optional: bool = False,
    keep_repeats: bool = False,
) -> Predictions:
    """With `are_optional`, the column that `id_column` names may be missing."""
    size, wanted = len(predictions.labels), options.id_column
    is_named = bool(matching(column_names.header_of(table), (), wanted))
    if wanted not in (None, column_names.NO_ID_COLUMN) and not (is_named or are_optional):
        raise NoSuchColumn(
            f"{table.path} has no column {wanted!r} for `id_column`, only {listed(table.header)}."
        )
    found = candidates(table, size, options)
    if is_named and not found:
        raise InputError(
            f"{table.path}: `id_column` needs one value for each of the {size:,} rows, and "
            f"{wanted!r} has another shape."
        )
    numbers = np.arange(size) if table.row_numbers is None else table.row_numbers
    predictions = predictions.replace(row_numbers=numbers, columns=found)
    for name in found:
        first = first_occurrences(predictions.columns[name])
        fault = _fault(predictions, name, first)
        if fault and is_named:
            raise InputError(
                f"{table.path}, column {name!r} doesn't identify the rows: {fault}. Fix that, or "
                "name another column with `id_column`. If such rows belong together, as a "
                "patient's do, use `cluster_column`."
            )
        num_repeats = int(np.sum(first != np.arange(len(first))))
        # Rows that a better column tells apart are different examples, however alike they are.
        if fault or (num_repeats and (predictions.id_columns or predictions.fingerprint)):
            continue
        if num_repeats and not keep_repeats:
            predictions = predictions.take(np.unique(first)).with_warning(
                f"{num_repeats:,} rows of {predictions.name} repeat an earlier row with its "
                f"{name!r}, as when a distributed sampler pads its batches. Each is counted once.",
                num_repeats=num_repeats,
            )
        predictions = predictions.replace(id_columns=(*predictions.id_columns, name))
    return predictions


def candidates(table: Table, size: int, options: ReadOptions) -> dict[str, np.ndarray]:
    """The columns that may hold the IDs of the table's `size` rows, the best first."""
    header = column_names.header_of(table)
    taken = [i for name in options.row_columns.values() for i in matching(header, (), name)]
    found = {}
    for index in column_names.find_ids(header, options.id_column):
        column = table.columns[index]
        is_free = index not in taken or options.id_column is not None
        if is_free and column.num_rows == size and not column.is_wide:
            with contextlib.suppress(InputError):  # such as pickled objects, which are never loaded
                found[header[index]] = as_ids(table.values(index))
    return found


def first_occurrences(values: np.ndarray) -> np.ndarray:
    """For each value, the first row that has it."""
    import pandas as pd

    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return np.unique(codes, return_index=True)[1][codes]


def as_ids(values: np.ndarray) -> np.ndarray:
    """Text loses the spaces around it, and an empty cell becomes ""."""
    if values.dtype.kind in "iu":
        return values
    return np.array(list(map(as_text, values.tolist())), object)


def _fault(predictions: Predictions, name: str, first: np.ndarray) -> str | None:
    """Why the column can't be the rows' IDs, if it can't."""
    numbers, values = predictions.row_numbers, predictions.columns[name]
    assert numbers is not None
    if (is_missing := values == "").any():
        return f"it is empty in row {numbers[is_missing.argmax()]}"
    later = np.flatnonzero(first != np.arange(len(first)))
    a, b = predictions.take(first[later]), predictions.take(later)
    are_close = np.isclose(a.values, b.values, _TOLERANCE, _TOLERANCE)
    differs = ~are_close.all(axis=tuple(range(1, are_close.ndim))) | (a.counts != b.counts)
    differs |= (a.labels != b.labels) | (a.predicted != b.predicted)
    for ours, theirs in ((a.groups, b.groups), (a.clusters, b.clusters)):
        if ours and theirs:
            differs |= ours.codes != theirs.codes
    if not differs.any():
        return None
    row = later[differs.argmax()]
    return (
        f"rows {numbers[first[row]]} and {numbers[row]} both have {str(values[row])!r}, with "
        "different scores or labels"
    )
