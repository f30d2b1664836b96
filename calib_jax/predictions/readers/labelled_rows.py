"""Reads the rows of a table that have a true label, in the table itself or in a file of labels."""

import re
from pathlib import Path

import numpy as np

from calib_jax.errors import InputError
from calib_jax.predictions.readers import label_columns, label_files, layouts, plausibility, row_ids
from calib_jax.predictions.readers.interpretation import Interpreter
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.origins import origin_of
from calib_jax.predictions.readers.row_columns import with_row_columns
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import MISSING


def read(table: Table, options: ReadOptions, *, are_optional: bool) -> Predictions:
    """Each such row is counted once. For `are_optional`, see `with_row_columns`."""
    layout, warnings = layouts.of_table(table, options), list[str]()
    table.require_within_limits(layout.number_columns)
    size = table.columns[layout.number_columns[0]].num_rows
    if options.labels:
        labels, label_column = label_files.read(Path(options.labels), options)
        rows, id_column = label_files.join(table, size, labels, label_column, options, warnings)
        options, is_labelled = options.replace(id_column=id_column or options.id_column), rows >= 0
        labels = labels.take(rows[is_labelled], label_columns.num_rows(labels, label_column))
        labelled = _labelled_part(table, layout, is_labelled)
    else:
        label_column, is_labelled = layout.labels[0], np.ones(size, bool)
        if label_columns.num_rows(table, label_column) == size:
            is_labelled = label_columns.has_label(table, label_column)
        labels = labelled = _labelled_part(table, layout, is_labelled)
    predictions = Interpreter(labelled, layout, options, labels, label_column).read()
    predictions = predictions.replace(origin=origin_of(table, predictions.form, options))
    plausibility.refuse_summary_rows(table, size, layout.number_columns, predictions.class_names)
    predictions = with_row_columns(predictions, labelled, options, are_optional=are_optional)
    for warning in warnings:
        predictions = predictions.with_warning(warning)
    if count := int(np.sum(~is_labelled)):
        predictions = predictions.with_warning(
            f"{count:,} of the {size:,} rows of {table.path} have no label, the first being row "
            f"{table.row_number(is_labelled.argmin())}, and are left out. The results describe the "
            "labelled rows alone.",
            num_unlabelled=count,
        )
    return row_ids.with_ids(predictions, labelled, options, are_optional=are_optional)


def _labelled_part(table: Table, layout: layouts.Layout, is_labelled: np.ndarray) -> Table:
    if is_labelled.all():
        return table
    if not is_labelled.any():
        raise InputError(f"No row of {table.path} has a label. Give them with `labels`.")
    # A row of units has no label either, but it changes what the other rows mean. So the scores
    # that are left out may be missing, but may not be words.
    left_out = table.take(~is_labelled, len(is_labelled))
    for index in layout.number_columns:
        cells = left_out.values(index)
        if cells.dtype.kind in "OSU" and cells.ndim == 1:
            is_text = [isinstance(cell, str) and _is_word(cell) for cell in cells]
            left_out.refuse(np.array(is_text), index, "{} is not a number")
    return table.take(is_labelled, len(is_labelled))


def _is_word(cell: str) -> bool:
    return not (cell.strip() in MISSING or re.search(r"\d|^\s*$|^-inf", cell, re.IGNORECASE))
