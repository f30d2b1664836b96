"""Refuses a table in which several columns are named like the true labels, unless they agree."""

import numpy as np

from calib_jax.errors import InputError
from calib_jax.predictions.readers import label_columns
from calib_jax.predictions.readers.class_lists import Classes
from calib_jax.predictions.readers.column_names import CERTAIN_LABELS
from calib_jax.predictions.readers.label_columns import LabelColumn
from calib_jax.predictions.tables.headers import squeezed
from calib_jax.predictions.tables.named_columns import Table


def require_agreement(
    table: Table,
    columns: tuple[LabelColumn, ...],
    classes: Classes,
    labels: np.ndarray,
    predicted: np.ndarray,
) -> None:
    """`labels` came from the first of `columns`. A vaguer name may hold the predictions."""
    for rival in columns[1:]:
        assert isinstance(rival, int) and isinstance(columns[0], int)
        if table.columns[rival].num_rows != len(labels):
            continue
        values = table.values(rival)
        if values.dtype.kind == "f" and np.any(values % 1):  # soft targets, or a coordinate
            continue
        try:
            other = label_columns.read_true_labels(table, rival)
            other_labels = classes.of(other)[other.codes]
        except InputError as error:
            raise ambiguity(table, columns[0], rival) from error
        certain = CERTAIN_LABELS.split()
        is_certain = [squeezed(table.header[index]) in certain for index in (columns[0], rival)]
        is_the_prediction = is_certain == [True, False] and np.array_equal(other_labels, predicted)
        if not (np.array_equal(other_labels, labels) or is_the_prediction):
            raise ambiguity(table, columns[0], rival)


def ambiguity(table: Table, *columns: LabelColumn) -> InputError:
    names = " and ".join(table.named(label_columns.indices_of(column)) for column in columns)
    return InputError(
        f"{table.path} has {names}, and either might hold the true labels. Choose with "
        "`label_column`."
    )
