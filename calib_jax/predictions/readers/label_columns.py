"""Finds a table's columns of true labels, and reads columns of labels."""

from collections.abc import Collection, Sequence

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import class_columns, column_names
from calib_jax.predictions.readers.class_columns import PREFIXES, ByClass
from calib_jax.predictions.readers.column_names import NoSuchColumn, without
from calib_jax.predictions.readers.labels import MULTI_LABEL, ONE_TAG, Labels
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.headers import NotTheHeader, matching
from calib_jax.predictions.tables.named_columns import Table, UnequalLists
from calib_jax.predictions.tables.spellings import canonical, tidied

LabelColumn = int | ByClass  # one column of labels, or a one-hot column for each class


class NoLabelColumn(NotTheHeader):
    """The row has no label column, so it is probably not the header."""


class _NoSuchLabelColumn(NoLabelColumn, NoSuchColumn):
    pass


def find(
    header: Sequence[str], options: ReadOptions, taken: Collection[int] = ()
) -> tuple[LabelColumn, ...]:
    """The column of true labels, and then any others whose names fit equally well.

    It is the one that the user named, or else one with a usual name, or else a one-hot column for
    each class. `taken` lists the columns that the user named as scores.
    """
    free = without(header, taken)
    if (name := options.label_column) is not None:
        return (column_names.named(free, name, "label_column", _NoSuchLabelColumn),)
    free = without(free, matching(free, (), options.prediction_column))
    if matches := matching(free, column_names.LABELS):
        # "labels" is the name that the manual asks for, so no other silently outranks it.
        return tuple(dict.fromkeys([*matches, *matching(free, ("labels",))]))
    if one_hot := _find_one_hot(header):
        return (one_hot,)
    raise NoLabelColumn(
        f"has no label column among {listed(header)}. Name the true classes with `label_column`. "
        f"{column_names.OUTCOME_ADVICE}"
    )


def find_labels_or_outcomes(header: Sequence[str], options: ReadOptions) -> tuple[LabelColumn, ...]:
    """As `find`, or else the column that says whether each prediction was right."""
    try:
        return find(header, options)
    except NoLabelColumn as error:
        correct = column_names.find_first(header, column_names.CORRECT)
        if isinstance(error, NoSuchColumn) or correct is None:
            raise
        return (correct,)


def only_one(table: Table, found: Sequence[LabelColumn]) -> LabelColumn:
    """Refuses several columns whose names fit equally well."""
    if len(found) > 1:
        names = listed([table.header[x] for x in found if isinstance(x, int)])
        raise InputError(
            f"{table.path} has columns {names}, and any might hold the true labels. Choose with "
            "`label_column`."
        )
    return found[0]


def _find_one_hot(header: Sequence[str]) -> ByClass:
    one_hot = class_columns.with_prefix(header, PREFIXES["one-hot"], ignore_unnumbered=True)
    classes = [{*class_columns.class_names(header, PREFIXES[x])} for x in ("logits", "probs")]
    classes = [{*tidied(list(names - {""}))} for names in classes]
    if len(one_hot) > 1 and (all(map(str.isdigit, one_hot)) or one_hot.keys() in classes):
        return one_hot
    for names in classes:
        if len(names) > 1 and names <= {*header}:  # as in cat, dog, prob_cat and prob_dog
            return {name: index for index, name in enumerate(header) if name in names}
    return {}


def indices_of(column: LabelColumn) -> list[int]:
    return [column] if isinstance(column, int) else list(column.values())


def num_rows(table: Table, column: LabelColumn) -> int:
    return table.columns[indices_of(column)[0]].num_rows


def has_label(table: Table, column: LabelColumn) -> np.ndarray:
    is_empty = [_is_empty(_true_values(table, index)) for index in indices_of(column)]
    return np.logical_not(np.column_stack(is_empty).all(axis=1))


def _is_empty(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biu":
        return np.zeros(values.shape, bool)
    if values.dtype.kind == "f":
        return np.isnan(values)
    import pandas as pd

    is_blank = [isinstance(cell, str) and not cell.strip() for cell in values.ravel().tolist()]
    return pd.isna(values) | np.reshape(is_blank, values.shape)


def _true_values(table: Table, index: int) -> np.ndarray:
    """The cells of a column of true labels, where lists of different lengths are lists of tags."""
    try:
        return table.values(index)
    except UnequalLists as error:
        raise InputError(f"{error} {MULTI_LABEL} {ONE_TAG}") from error


def read_true_labels(table: Table, column: LabelColumn) -> Labels:
    """From one column of labels, or from one-hot rows."""
    indices = indices_of(column)
    if isinstance(column, int) and _true_values(table, column).ndim == 1:
        return read_labels(table, indices)
    rows = np.column_stack([table.numbers(index) for index in indices])
    _require_one_hot(table, column, rows)
    names = list(map(str, range(rows.shape[1]))) if isinstance(column, int) else list(column)
    occurring, codes = np.unique(rows.argmax(axis=1), return_inverse=True)
    width = rows.shape[1] if isinstance(column, int) else None
    spellings = [names[k] for k in occurring]
    return Labels(spellings, codes, lambda row: table.where(row, indices), one_hot_width=width)


def _require_one_hot(table: Table, column: LabelColumn, rows: np.ndarray) -> None:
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
        if scores := class_columns.keyword_for_class(table.header, tag):
            remedy = (
                "Audit each tag as a question of its own with two classes, such as with "
                f"`label_column`={table.columns[index].name!r} {scores}."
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
    codes = np.array([spellings[text] for text in texts])[codes].reshape(values.shape)
    are_numbers = values.dtype.kind in "biuf"
    labels = Labels(list(spellings), codes, lambda row: table.where(row, indices), are_numbers)
    if "" in spellings:
        raise labels.fault(spellings[""], "the cell is empty.")
    return labels
