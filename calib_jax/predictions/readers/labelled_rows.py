"""Finds each row's true label, in its own table or in that of `--labels`, if it has one."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.pairing import Ids, comparable
from calib_jax.predictions.readers import columns, identifiers, label_columns, numpy_files, row_ids
from calib_jax.predictions.readers.interpretation import Truth, interpret
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.row_columns import with_row_columns
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables import table_files
from calib_jax.predictions.tables.headers import ColumnTypes
from calib_jax.predictions.tables.named_columns import Table


def read(table: Table, options: ReadOptions, *, are_optional: bool) -> Predictions:
    """The table's rows that have a label, each once. For `are_optional`, see `with_row_columns`."""
    layout, truth, warnings = columns.layout_of_table(table, options), None, list[str]()
    table.require_within_limits(layout.number_columns)
    size = table.columns[layout.number_columns[0]].num_rows
    is_labelled = np.ones(size, bool)
    if options.labels:
        labels, label_column = _read_labels(Path(options.labels), options)
        rows, id_column = _rows_among_labels(table, size, (labels, label_column), options, warnings)
        options = options.replace(id_column=id_column or options.id_column)
        is_labelled = rows >= 0
        truth = labels.take(rows[is_labelled], _size(labels, label_column)), label_column
    elif layout.labels and _size(table, layout.labels[0]) == size:
        is_labelled = _has_label(table, layout.labels[0])
    if num_unlabelled := int(np.sum(~is_labelled)):
        if num_unlabelled == size:
            raise InputError(f"No row of {table.path} has a label. Give them with --labels.")
        first = table.row_number(is_labelled.argmin())
        table = table.take(is_labelled, size)
    predictions = with_row_columns(
        interpret(table, options, truth), table, options, are_optional=are_optional
    )
    for warning in warnings:
        predictions = predictions.with_warning(warning)
    if num_unlabelled:
        predictions = predictions.with_warning(
            f"{num_unlabelled:,} of the {size:,} rows of {table.path} have no label, the first "
            f"being row {first}, and are left out. The results describe the labelled rows alone.",
            num_unlabelled=num_unlabelled,
        )
    return row_ids.with_ids(predictions, table, options, are_optional=are_optional)


def _read_labels(path: Path, options: ReadOptions) -> Truth:
    if not path.is_file():
        raise InputError(f"There is no file of labels {path}.")
    if path.suffix.lower() == ".npy":
        return numpy_files.read_one_array(path, "labels", options), 0

    def column_types(header: Sequence[str]) -> ColumnTypes:
        found = columns.true_label_columns(header, options)
        ids = identifiers.candidates(header, options.id_column)
        return ColumnTypes([*ids, *(x for x in found if isinstance(x, int))], [])

    if path.suffix.lower() == ".npz":
        table = numpy_files.read_npz(path, options)
    else:
        expected = columns.table_options(options)
        table = table_files.read_table(
            path, dataclasses.replace(expected, column_types=column_types)
        )
    try:
        label_column, *rivals = columns.true_label_columns(table.header, options)
    except InputError as error:
        raise InputError(f"{path} {error}") from error
    if rivals:
        names = listed([table.header[x] for x in (label_column, *rivals) if isinstance(x, int)])
        raise InputError(
            f"{path} has columns {names}, and any might hold the true labels. Choose with "
            "--label_column."
        )
    return table, label_column


def _rows_among_labels(
    table: Table, size: int, truth: Truth, options: ReadOptions, warnings: list[str]
) -> tuple[np.ndarray, str | None]:
    """Each prediction's row among the labels, or -1; and the column of IDs that joined them."""
    labels, num_labels = truth[0], _size(*truth)
    if not (has_label := _has_label(*truth)).any():
        raise InputError(f"{labels.path} holds no labels: every cell of theirs is empty.")
    ours, theirs = (
        [Ids.of(name, values) for name, values in row_ids.candidates(*x, options).items()]
        for x in ((table, size), (labels, num_labels))
    )
    if not (ids := comparable(ours, theirs)):
        if num_labels != size:
            raise InputError(
                f"{table.path} has {size:,} rows and {labels.path} has {num_labels:,} labels. To "
                "join them, both need a column of IDs, such as 'id' or 'path', or one that "
                "--id_column names."
            )
        return np.where(has_label, np.arange(size), -1), None
    usable = np.flatnonzero(has_label & (ids[1].keys != ""))
    keys = ids[1].keys[usable]
    first = row_ids.first_occurrences(keys)
    codes = label_columns.read_true_labels(labels.take(usable, num_labels), truth[1]).codes
    if (differs := codes != codes[first]).any():
        raise InputError(
            f"{labels.path} gives {ids[1].column} {str(keys[differs.argmax()])!r} two different "
            f"labels, in rows {labels.row_number(usable[first[differs.argmax()]])} and "
            f"{labels.row_number(usable[differs.argmax()])}. Keep one."
        )
    distinct = np.unique(first)
    places = ids[0].rows_in(ids[1]._replace(keys=keys[distinct]))
    if places.max() < 0:
        examples = [listed(list(map(str, x.keys[:3]))) for x in ids]
        raise InputError(
            f"{table.path} and {labels.path} have no ID in common: {ids[0].column!r} begins with "
            f"{examples[0]}, and {ids[1].column!r} with {examples[1]}. Spell them alike, or name "
            "another column with --id_column."
        )
    if unmatched := np.delete(keys[distinct], places[places >= 0]).astype(str).tolist():
        warnings.append(
            f"{len(unmatched):,} IDs of {labels.path} have no prediction in {table.path}: "
            f"{listed(unmatched, limit=3)}."
        )
    return np.where(places >= 0, usable[distinct][places], -1), ids[0].column


def _size(table: Table, column: int | columns.ByClass) -> int:
    return table.columns[label_columns.indices_of(column)[0]].num_rows


def _has_label(table: Table, column: int | columns.ByClass) -> np.ndarray:
    indices = label_columns.indices_of(column)
    is_empty = np.column_stack(
        [_is_empty(label_columns.true_values(table, index)) for index in indices]
    )
    return ~is_empty.all(axis=1)


def _is_empty(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biu":
        return np.zeros(values.shape, bool)
    if values.dtype.kind == "f":
        return np.isnan(values)
    import pandas as pd

    is_blank = [isinstance(cell, str) and not cell.strip() for cell in values.ravel().tolist()]
    return pd.isna(values) | np.reshape(is_blank, values.shape)
