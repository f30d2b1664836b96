"""Reads predictions that have no labels, as the classes that a calibrator knows."""

import contextlib
from collections.abc import Sequence

import numpy as np

from calib_jax._utils.text import listed, numbered
from calib_jax.errors import InputError
from calib_jax.predictions.readers import label_columns, layouts, plausibility, score_columns
from calib_jax.predictions.readers.class_columns import spellings_to_try
from calib_jax.predictions.readers.class_lists import given_names, refuse_the_other_class
from calib_jax.predictions.readers.labels import positive_index
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.origins import origin_of
from calib_jax.predictions.record import NO_CLASSES, Predictions, Reading
from calib_jax.predictions.tables.named_columns import Table, UnequalLists
from calib_jax.predictions.tables.spellings import name_key


def read_unlabelled(
    table: Table,
    options: ReadOptions,
    class_names: Sequence[str] | None,
    positive: int,
    owner: str = "the calibrator",
) -> tuple[Predictions, list[int]]:
    """Returns the predictions, and the columns that hold their scores.

    The classes come in the order of `class_names`, if `owner` has those. Each row's predicted class
    stands in for its label.
    """
    layout, warnings = layouts.of_table(table, options), list[str]()
    table.require_within_limits(layout.number_columns)
    if layout.scores and (values := _scores(table, layout, options)) is not None:
        form, by_class = next(iter(layout.scores.items()))
        used, is_single = layout.number_columns, values.ndim == 1
        values = score_columns.of_every_class(table, form, [*by_class.values()], values, warnings)
        score_columns.require_agreement(table, layout.scores, values)
        size = values.shape[1]
        given = given_names(table, options, size)
        names = tuple(class_names or given or (by_class if len(by_class) > 1 else numbered(size)))
        if len(names) != size:
            raise InputError(
                f"{table.path} has {size} classes, and {owner} has {len(names)}: {listed(names)}."
            )
        if is_single:
            refuse_the_other_class(table, next(iter(by_class)), options.positive_class, names)
            named = options.positive_class or next(iter(by_class)) or (given[1] if given else None)
            if (positive_index(names, named) if named else positive) == 0:
                values = values[:, ::-1]
        elif given or len(by_class) > 1:
            own = given if given and set(given) != set(by_class) else tuple(by_class)
            order, names = _matched(table, own, names, owner, warnings)
            values = values if order == sorted(order) else values[:, order]
        predicted = values.argmax(axis=1)
    else:
        assert layout.confidence is not None
        form, used = "confidence", [layout.confidence]
        if layout.prediction is not None:
            top, values = score_columns.read_top_label(table, layout.prediction, layout.confidence)
            predicted, names = top.codes, tuple(top.spellings)
        else:
            values = np.maximum(score_columns.probabilities(table, layout.confidence), 0)
            if values.ndim > 1:
                raise InputError(f"{table.path} must have one confidence a row.")
            predicted, names = np.zeros(len(values), int), NO_CLASSES
    plausibility.refuse_summary_rows(table, len(values), used, names)
    return Predictions(
        name=str(table.path),
        form=form,
        values=values,
        labels=predicted,
        predicted=predicted,
        class_names=names,
        origin=origin_of(table, form, options),
        reading=Reading(warnings=tuple(warnings)),
    ), used


def _scores(table: Table, layout: layouts.Layout, options: ReadOptions) -> np.ndarray | None:
    """None if the predicted label and its confidence are to be used in their place."""
    with contextlib.suppress(UnequalLists):  # such lists can't say which class each score is for
        if layout.ranked and all(table.values(index).size for index in layout.ranked):
            raise InputError(
                f"{table.path} seems to list each row's top classes, in "
                f"{table.named(layout.ranked)}. Give `prediction_column` and `confidence_column` "
                "for the top one."
            )
    form, by_class = next(iter(layout.scores.items()))
    values = score_columns.read_scores(table, form, list(by_class.values()))
    is_one_probability = values.ndim == 1 and form == "probs" and "" in by_class
    if is_one_probability and layout.prediction is not None and not options.prob_columns:
        if layout.confidence is not None:
            return None
        if not label_columns.has_label(table, layout.prediction).all():
            return values  # so it holds true labels, and no model's
        predicted = label_columns.read_labels(table, [layout.prediction])
        if len(predicted.spellings) > 2 or (
            values.min() >= 0.5 and not plausibility.splits_at_a_threshold(values, predicted.codes)
        ):
            raise plausibility.ambiguous_score(table, [by_class[""]])
    return values


def _matched(
    table: Table, own: tuple[str, ...], names: tuple[str, ...], owner: str, warnings: list[str]
) -> tuple[list[int], tuple[str, ...]]:
    """For each of the owner's classes, the file's column; and what to call the classes."""
    for spellings in spellings_to_try(own):
        for key in (str, name_key, lambda name: name_key(name).strip()):
            place = {key(name): index for index, name in enumerate(spellings)}
            if len(place) == len(own) and place.keys() == set(map(key, names)):
                return [place[key(name)] for name in names], names
    if numbered(len(own)) not in (own, names):
        raise InputError(
            f"{table.path} and {owner} have different classes: {listed(own)} against "
            f"{listed(names)}."
        )
    warnings.append(
        f"The classes of {table.path}, {listed(own)}, are taken to be {owner}'s in the same "
        f"order: {listed(names)}."
    )
    return list(range(len(own))), own if names == numbered(len(own)) else names
