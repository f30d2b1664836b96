"""Recognises a table that lists each row's top k classes beside their scores."""

from collections.abc import Collection, Sequence

import numpy as np

from calib_jax.errors import InputError
from calib_jax.predictions.readers import class_columns, label_columns
from calib_jax.predictions.readers.class_columns import ByClass
from calib_jax.predictions.readers.labels import Labels
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables.headers import matching, squeezed
from calib_jax.predictions.tables.named_columns import Table, UnequalLists
from calib_jax.predictions.tables.spellings import tidied

_LIST_NAMES = ("indices index idx topk topkindices classes classnames classids", "labels")
_PREFIXES = ("index|indices|idx", "class|label|labels|pred|prediction|top")


def find(
    header: Sequence[str], scores: ByClass, wide: Collection[int] = (), named_by_user: bool = False
) -> tuple[int, ...]:
    """Columns like `index_0` that go with `prob_0`, or a list of classes that goes with a list."""
    if "" in scores:
        lists = [name if index in wide else "" for index, name in enumerate(header)]
        return tuple(matching(lists, _LIST_NAMES)[:1]) if {*scores.values()} <= {*wide} else ()
    ranks = list(scores)
    if named_by_user and len(ranks) > 1:
        ranks = tidied(class_columns.distinctive_parts(ranks))
    if not ranks or not all(map(str.isdigit, ranks)):
        return ()
    for prefix in _PREFIXES:
        by_rank = {class_columns.class_of(name, prefix): index for index, name in enumerate(header)}
        if set(ranks) <= by_rank.keys():
            return tuple(by_rank[rank] for rank in ranks)
    return ()


def read(
    table: Table, indices: Sequence[int], values: np.ndarray, options: ReadOptions
) -> Labels | None:
    """The class of each of the scores in `values`, or None if the columns are something else."""
    if not indices or any(table.columns[i].num_rows != len(values) for i in indices):
        return None
    try:
        ranking = label_columns.read_labels(table, indices)
    except UnequalLists:  # so they can't go with the scores
        return None
    if ranking.codes.shape != values.shape or values.ndim == 1:
        return None
    in_order = np.sort(ranking.codes, axis=1)
    repeats = (in_order[:, 1:] == in_order[:, :-1]).any(axis=1)
    is_index = squeezed(table.header[indices[0]]).startswith(("ind", "idx", "topk"))
    if is_index and repeats.any():
        raise InputError(f"{ranking.where(int(repeats.argmax()))}: a class is listed twice.")
    if is_index or not (repeats.any() or {*ranking.spellings} <= {"0", "1", "True", "False"}):
        return ranking
    # Otherwise these are one-hot labels or predictions, unless every row is sorted as well.
    if repeats.any() or np.any(values[:, 0] < values[:, 1]) or options.prob_columns:
        return None
    raise InputError(
        f"{table.path}: {table.named(indices)} could be one-hot labels, or the classes in "
        "order of rank. Give `prob_columns` if each probability column is one class's, or else "
        "`prediction_column` and `confidence_column`."
    )
