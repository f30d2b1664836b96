"""Reads predictions that have no labels, as the classes that a calibrator knows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import (
    class_columns,
    class_lists,
    layouts,
    score_columns,
    single_score,
    summary_rows,
)
from calib_jax.predictions.readers.labels import positive_index
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import NO_CLASSES, numbered
from calib_jax.predictions.tables.named_columns import Table, UnequalLists
from calib_jax.predictions.tables.spellings import name_key


class Unlabelled(NamedTuple):
    """A table's predictions.

    Attributes:
      form: "logits" or "probs", with `[N, K]` values, or "confidence", with `[N]`.
      predicted: each row's index into `class_names`.
      used: the positions of the columns that hold the scores.
    """

    form: str
    values: np.ndarray
    predicted: np.ndarray
    class_names: tuple[str, ...]
    used: list[int]
    warnings: list[str]


def read_unlabelled(
    table: Table, options: ReadOptions, class_names: Sequence[str] | None, positive: int
) -> Unlabelled:
    """The columns come in the order of `class_names`, if those are known."""
    new = _read(table, options, class_names, positive)
    summary_rows.refuse(table, len(new.values), new.used, new.class_names)
    return new


def _read(
    table: Table, options: ReadOptions, class_names: Sequence[str] | None, positive: int
) -> Unlabelled:
    layout = layouts.of_table(table, options)
    table.require_within_limits(layout.number_columns)
    if not layout.scores:
        return _top_label(table, layout)
    form, by_class = next(iter(layout.scores.items()))
    indices, warnings = list(by_class.values()), list[str]()
    if layout.ranked and _are_arrays(table, layout.ranked):
        raise InputError(
            f"{table.path} seems to list each row's top classes, in {table.named(layout.ranked)}. "
            "Give `prediction_column` and `confidence_column` for the top one."
        )
    values = score_columns.read_scores(table, form, indices)
    is_single = values.ndim == 1
    may_be_confidence = (
        is_single and form == "probs" and "" in by_class and not options.prob_columns
    )
    if may_be_confidence and layout.prediction is not None:
        if layout.confidence is not None:
            return _top_label(table, layout)
        single_score.require_positive_class(table, layout.prediction, indices[0], values)
    values = score_columns.of_every_class(table, form, indices, values, warnings)
    score_columns.require_agreement(table, layout.scores, values)
    given = class_lists.given_names(table, options, values.shape[1])
    names = tuple(
        class_names or given or (by_class if len(by_class) > 1 else numbered(values.shape[1]))
    )
    if len(names) != values.shape[1]:
        raise InputError(
            f"{table.path} has {values.shape[1]} classes, and the calibrator has {len(names)}: "
            f"{listed(names)}."
        )
    if is_single:
        named = options.positive_class or next(iter(by_class)) or (given[1] if given else None)
        if (positive_index(names, named) if named else positive) == 0:
            values = values[:, ::-1]
    elif given or len(by_class) > 1:
        own = given if given and set(given) != set(by_class) else tuple(by_class)
        order, names = _matched(table, own, names, warnings)
        values = values if order == sorted(order) else values[:, order]
    return Unlabelled(form, values, values.argmax(axis=1), names, layout.number_columns, warnings)


def _are_arrays(table: Table, indices: Sequence[int]) -> bool:
    """Lists of different lengths can't say which class each score is for."""
    try:
        return all(table.values(index).size for index in indices)
    except UnequalLists:
        return False


def _top_label(table: Table, layout: layouts.Layout) -> Unlabelled:
    assert layout.confidence is not None
    used = [layout.confidence]
    if layout.prediction is not None:
        labels, values = score_columns.read_top_label(table, layout.prediction, layout.confidence)
        return Unlabelled("confidence", values, labels.codes, tuple(labels.spellings), used, [])
    values = np.maximum(score_columns.probabilities(table, layout.confidence), 0)
    if values.ndim > 1:
        raise InputError(f"{table.path} must have one confidence a row.")
    return Unlabelled("confidence", values, np.zeros(len(values), int), NO_CLASSES, used, [])


def _matched(
    table: Table, own: tuple[str, ...], names: tuple[str, ...], warnings: list[str]
) -> tuple[list[int], tuple[str, ...]]:
    """For each of the calibrator's classes, the file's column; and what to call the classes."""
    for spellings in class_columns.spellings_to_try(own):
        for key in (str, name_key, lambda name: name_key(name).strip()):
            place = {key(name): index for index, name in enumerate(spellings)}
            if len(place) == len(own) and place.keys() == set(map(key, names)):
                return [place[key(name)] for name in names], names
    if numbered(len(own)) not in (own, names):
        raise InputError(
            f"{table.path} and the calibrator have different classes: {listed(own)} against "
            f"{listed(names)}."
        )
    warnings.append(
        f"The classes of {table.path}, {listed(own)}, are taken to be the calibrator's in the same "
        f"order: {listed(names)}."
    )
    return list(range(len(own))), own if names == numbered(len(own)) else names
