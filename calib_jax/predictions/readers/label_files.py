"""Reads a separate file of true labels, and joins it to the predictions."""

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.pairing import Ids, comparable
from calib_jax.predictions.readers import column_names, label_columns, layouts, numpy_files, row_ids
from calib_jax.predictions.readers.label_columns import LabelColumn
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables import table_files
from calib_jax.predictions.tables.headers import ColumnTypes
from calib_jax.predictions.tables.named_columns import Table


def read(path: Path, options: ReadOptions) -> tuple[Table, LabelColumn]:
    if not path.is_file():
        raise InputError(f"There is no file of labels {path}.")
    if path.suffix.lower() == ".npy":
        return numpy_files.read_one_array(path, "labels", options), 0

    def column_types(header: Sequence[str]) -> ColumnTypes:
        found = label_columns.find_labels_or_outcomes(header, options)
        ids = column_names.find_ids(header, options.id_column)
        return ColumnTypes([*ids, *(x for x in found if isinstance(x, int))], [])

    if path.suffix.lower() == ".npz":
        table = numpy_files.read_npz(path, options)
    else:
        expected = dataclasses.replace(layouts.table_options(options), column_types=column_types)
        table = table_files.read_table(path, expected)
    try:
        found = label_columns.find_labels_or_outcomes(table.header, options)
    except InputError as error:
        raise InputError(f"{path} {error}") from error
    return table, label_columns.only_one(table, found)


def join(
    table: Table,
    size: int,
    labels: Table,
    label_column: LabelColumn,
    options: ReadOptions,
    warnings: list[str],
) -> tuple[np.ndarray, str | None]:
    """Each of the `size` predictions' row among the labels, or -1; and the column of IDs."""
    num_labels = label_columns.num_rows(labels, label_column)
    if not (has_label := label_columns.has_label(labels, label_column)).any():
        raise InputError(f"{labels.path} holds no labels: every cell of theirs is empty.")
    # A footnote or an empty cell must not make a column of numbers count as text.
    found = row_ids.candidates(labels, num_labels, options)
    usable = {name: np.flatnonzero(has_label & (values != "")) for name, values in found.items()}
    ids = comparable(
        [Ids.of(*column) for column in row_ids.candidates(table, size, options).items()],
        [Ids.of(name, found[name][rows]) for name, rows in usable.items() if len(rows)],
    )
    if not ids:
        if num_labels != size:
            raise InputError(
                f"{table.path} has {size:,} rows and {labels.path} has {num_labels:,} labels. To "
                "join them, both need a column of IDs, such as 'id' or 'path', or one that "
                "`id_column` names."
            )
        if options.id_column != column_names.NO_ID_COLUMN:
            _check_order(table, labels, label_columns.indices_of(label_column), size, warnings)
        return np.where(has_label, np.arange(size), -1), None
    ours, theirs = ids
    rows = usable[theirs.column]
    if count := has_label.sum() - len(rows):
        warnings.append(
            f"{count:,} labels of {labels.path} have an empty {theirs.column!r}, and are left out."
        )
    first = row_ids.first_occurrences(theirs.keys)
    codes = label_columns.read_true_labels(labels.take(rows, num_labels), label_column).codes
    if (differs := codes != codes[first]).any():
        place = differs.argmax()
        raise InputError(
            f"{labels.path} gives {theirs.column} {str(theirs.keys[place])!r} two different "
            f"labels, in rows {labels.row_number(rows[first[place]])} and "
            f"{labels.row_number(rows[place])}. Keep one."
        )
    distinct = np.unique(first)
    theirs, rows = theirs._replace(keys=theirs.keys[distinct]), rows[distinct]
    places = ours.rows_in(theirs)
    if places.max() < 0:
        examples = [listed(list(map(str, x.keys[:3]))) for x in ids]
        raise InputError(
            f"{table.path} and {labels.path} have no ID in common: {ours.column!r} begins with "
            f"{examples[0]}, and {theirs.column!r} with {examples[1]}. Spell them alike, or name "
            "another column with `id_column`."
        )
    if unmatched := np.delete(theirs.keys, places[places >= 0]).astype(str).tolist():
        warnings.append(
            f"{len(unmatched):,} IDs of {labels.path} have no prediction in {table.path}: "
            f"{listed(unmatched, limit=3)}."
        )
    return np.where(places >= 0, rows[places], -1), ours.column


def _check_order(
    table: Table, labels: Table, label_indices: Collection[int], size: int, warnings: list[str]
) -> None:
    """Before rows are joined in order, looks for IDs under other names that show another order."""
    if not (theirs := list(_possible_ids(labels, size, label_indices))):
        return
    reordered = []
    for a, b in itertools.product(_possible_ids(table, size), theirs):
        rows = a.rows_in(b)
        is_in_order = np.array_equal(rows, np.arange(size))
        if is_in_order and not b.are_row_numbers:
            return
        if rows.min() >= 0 and not is_in_order:
            reordered.append((a, b))
    if reordered:
        a, b = reordered[0]
        raise InputError(
            f"{a.column!r} of {table.path} and {b.column!r} of {labels.path} hold the same values "
            "in different orders. To join the rows by them, give both columns one name, and name "
            "it with `id_column`. To join the rows in their order, give `id_column='none'`."
        )
    if names := [ids.column for ids in theirs if not ids.are_row_numbers]:
        warnings.append(
            f"No column of {table.path} matches {listed(names)} of {labels.path}, so the labels "
            "are taken in the order of the rows. If that is right, give `id_column='none'`."
        )


def _possible_ids(table: Table, size: int, excluded: Collection[int] = ()) -> Iterator[Ids]:
    """The columns of text or whole numbers in which no value repeats, whatever their names."""
    for index, column in enumerate(table.columns):
        if index not in excluded and column.is_plain(size):
            with contextlib.suppress(InputError):  # such as pickled objects, which are never loaded
                values = table.values(index)
                if values.dtype.kind != "f" or not np.any(values % 1):
                    ids = Ids.of(column.name, row_ids.as_ids(values))
                    if len(set(ids.keys.tolist())) == size:
                        yield ids
