"""Reads the labels that some of the new rows have, in their own file or in another."""

from pathlib import Path

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import column_names, label_columns, label_files, labels, layouts
from calib_jax.predictions.readers.interpretation import outcomes_of
from calib_jax.predictions.readers.label_columns import LabelColumn, NoLabelColumn
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.headers import matching
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import MISSING, NUMBER

UNLABELLED, OTHER_CLASS = -2, labels.UNKNOWN
_CERTAIN = (column_names.CERTAIN_LABELS, *column_names.CORRECT)


def read(table: Table, new: Predictions, options: ReadOptions, warnings: list[str]) -> np.ndarray:
    """Each row's class index, or `UNLABELLED`, or `OTHER_CLASS` for one that the model lacks."""
    size, source = len(new.values), table
    result = np.full(size, UNLABELLED)
    if options.labels:
        source, column = label_files.read(Path(options.labels), options)
        rows, _ = label_files.join(table, size, source, column, options, warnings)
    elif (found := _own_column(table, options)) is not None:
        column = found
        rows = np.where(label_columns.has_label(table, column), np.arange(size), -1)
    else:
        return result
    if not (has_label := rows >= 0).any():
        return result
    source = source.take(rows[has_label], label_columns.num_rows(source, column))
    true = label_columns.read_true_labels(source, column)
    if column in matching(source.header, column_names.CORRECT):
        result[has_label] = np.where(outcomes_of(true), new.predicted[has_label], OTHER_CLASS)
    elif not new.has_classes:
        raise InputError(
            f"{new.name} doesn't say which class each row was given, so labels can't be checked. "
            "Give a column 'correct' in their place."
        )
    else:
        result[has_label] = _classes(true, new, warnings)[true.codes]
    is_certain = (
        options.labels or options.label_column or column in matching(source.header, _CERTAIN)
    )
    if not is_certain and np.array_equal(result, new.predicted):
        warnings.append(
            f"{table.path}, {table.named(label_columns.indices_of(column))} equals the prediction "
            "in every row, so it is taken as the model's own. If it holds true labels, name it "
            "with `label_column`."
        )
        result[:] = UNLABELLED
    return result


def _own_column(table: Table, options: ReadOptions) -> LabelColumn | None:
    layout = layouts.of_table(table, options.replace(has_labels=False))
    taken = [*layout.number_columns]
    # Beside a confidence, "label" or "class" is the model's. Beside other scores it may be true.
    if layout.prediction is not None and layout.confidence is not None:
        taken.append(layout.prediction)
    header = column_names.without(table.header, taken)
    try:
        found = label_columns.find_labels_or_outcomes(header, options)
    except NoLabelColumn:
        return None
    return label_columns.only_one(table, found)


def _classes(true: labels.Labels, new: Predictions, warnings: list[str]) -> np.ndarray:
    """A model in use meets classes that it lacks. Other numbers, or mostly such, are a mistake."""
    classes = labels.classes_of(true, new.class_names)
    classes[
        [k == OTHER_CLASS and x in MISSING for x, k in zip(true.spellings, classes, strict=True)]
    ] = UNLABELLED
    others = [x for x, k in zip(true.spellings, classes, strict=True) if k == OTHER_CLASS]
    count = np.sum(classes[true.codes] == OTHER_CLASS)
    if others and new.form != "confidence":  # which knows only the classes that it predicted
        if any(map(NUMBER.fullmatch, others)) or count > len(true.codes) / 2:
            labels.indices(true, classes, new.class_names)  # this names the first of them
        warnings.append(
            f"{count:,} labels are of classes that the model lacks, and count as errors: "
            f"{listed(others)}."
        )
    return classes
