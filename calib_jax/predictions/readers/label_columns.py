"""Reads a table's labels, and settles whether numbers among them are names or positions."""

from collections.abc import Sequence

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import columns
from calib_jax.predictions.readers.columns import ByClass
from calib_jax.predictions.readers.labels import MULTI_LABEL, ONE_TAG, UNKNOWN, Labels
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.named_columns import Table, UnequalLists
from calib_jax.predictions.tables.spellings import canonical


def indices_of(column: int | ByClass) -> list[int]:
    return [column] if isinstance(column, int) else list(column.values())


def true_values(table: Table, index: int) -> np.ndarray:
    """The cells of a column of true labels, where lists of different lengths are lists of tags."""
    try:
        return table.values(index)
    except UnequalLists as error:
        raise InputError(f"{error} {MULTI_LABEL} {ONE_TAG}") from error


def read_true_labels(table: Table, column: int | ByClass) -> Labels:
    """From one column of labels, or from one-hot rows."""
    indices = indices_of(column)
    if isinstance(column, int) and true_values(table, column).ndim == 1:
        return read_labels(table, indices)
    rows = np.column_stack([table.numbers(index) for index in indices])
    _require_one_hot(table, column, rows)
    names = list(map(str, range(rows.shape[1]))) if isinstance(column, int) else list(column)
    occurring, codes = np.unique(rows.argmax(axis=1), return_inverse=True)
    return Labels(
        [names[k] for k in occurring],
        codes,
        lambda row: table.where(row, indices),
        one_hot_width=rows.shape[1] if isinstance(column, int) else None,
    )


def _require_one_hot(table: Table, column: int | ByClass, rows: np.ndarray) -> None:
    indices, counts = indices_of(column), rows.sum(axis=1)
    is_binary = ((rows == 0) | (rows == 1)).all(axis=1)
    if (is_valid := is_binary & (counts == 1)).all():
        return
    if not is_binary.all():
        raise InputError(
            f"{table.where(int(is_binary.argmin()), indices)}: a one-hot label needs a single 1 "
            "among zeros."
        )
    row = int(counts.argmax() if counts.max() > 1 else is_valid.argmin())
    remedy = ONE_TAG
    if isinstance(column, dict):
        tag, index = next(iter(column.items()))
        if scores := columns.score_flag(table.header, tag):
            remedy = (
                "Audit each tag as a question of its own with two classes, such as with "
                f"--label_column={table.columns[index].name!r} {scores}."
            )
    raise InputError(
        f"{table.where(row, indices)}: a one-hot label has a single 1, and this row has "
        f"{counts[row]:.0f}. {MULTI_LABEL} {remedy}"
    )


def read_labels(table: Table, indices: Sequence[int]) -> Labels:
    """The codes are `[N]` for one column, and `[N, k]` for several or for lists."""
    parts = [table.values(index) for index in indices]
    values = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
    if values.dtype == object:
        import pandas as pd

        try:
            codes, distinct = pd.factorize(values.ravel())
        except TypeError as error:
            raise InputError(
                f"{table.path}, {table.named(indices)}: expected one label in each cell."
            ) from error
        distinct = np.append(distinct, "") if (codes < 0).any() else distinct  # for code -1
    else:
        distinct, codes = np.unique(values, return_inverse=True)
    name = f"{table.path}, {table.named(indices)}"
    limits.require_within(name, "classes", len(distinct), table.limit_factor)
    texts = [x.strip() if isinstance(x, str) else canonical(x) for x in distinct.tolist()]
    spellings = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    labels = Labels(
        list(spellings),
        np.array([spellings[text] for text in texts])[codes].reshape(values.shape),
        lambda row: table.where(row, indices),
        are_numbers=values.dtype.kind in "biuf",
    )
    if "" in spellings:
        raise labels.fault(spellings[""], "the cell is empty.")
    return labels


def prefers_other(
    labels: Labels,
    class_names: Sequence[str],
    predicted: np.ndarray,
    *,
    usual: np.ndarray,
    other: np.ndarray,
    other_is_allowed: bool,
) -> bool:
    """Chooses between two ways to give each spelling a class: by name and by position.

    The label 2 may be the class called "2", or the third class. The usual way for the layout is
    taken if it fits. The predictions never choose the other way, but they can cast doubt.
    """
    if (other == UNKNOWN).any():
        return False
    if (usual == UNKNOWN).any():
        return other_is_allowed
    if is_clearly_better(other[labels.codes] == predicted, usual[labels.codes] == predicted):
        raise labels.fault(
            int(np.argmax(usual != other)),
            f"these numbers could be the names of the classes, {listed(class_names)}, or their "
            "positions from 0. Give --labels_are=names or --labels_are=positions.",
        )
    return False


def is_clearly_better(is_right: np.ndarray, baseline_is_right: np.ndarray) -> bool:
    """A sign test, at two standard errors."""
    gained, lost = np.sum(is_right & ~baseline_is_right), np.sum(~is_right & baseline_is_right)
    return bool(gained - lost > 2 * np.sqrt(gained + lost))
