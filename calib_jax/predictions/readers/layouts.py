"""Decides the role of each column, from the names and the user's keywords alone.

A column has one role, so each step searches only the columns that the steps before it left:

1. Groups, clusters, weights and IDs that the user named, and then scores that the user named.
2. The true labels (`label_columns.find`).
3. The predictions: a score for every class if there is one (`_with_scores`), and otherwise a
   predicted label with its confidence, or one class's score (`_with_one_number`).
4. If step 2 or 3 finds nothing: a confidence, and whether the prediction was right
   (`_without_classes`).
"""

import dataclasses
from collections.abc import Collection, Sequence

from calib_jax._utils.records import Record
from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import class_columns, label_columns, score_columns, top_classes
from calib_jax.predictions.readers.class_columns import ByClass
from calib_jax.predictions.readers.column_names import (
    CONFIDENCE,
    CORRECT,
    LABELS,
    OUTCOME_ADVICE,
    PREDICTION,
    NoSuchColumn,
    find,
    find_first,
    find_ids,
    without,
)
from calib_jax.predictions.readers.label_columns import LabelColumn, NoLabelColumn
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables.headers import ColumnTypes, TableOptions, matching, squeezed
from calib_jax.predictions.tables.named_columns import Table


class _NoPredictions(InputError):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout(Record):
    """Positions of columns.

    Attributes:
      labels: the column of true labels, or a one-hot column for each class; then any others whose
        names fit equally well. It is empty if the labels have a file of their own.
      scores: "logits", "probs" or both, by class name. A single column's class is "" unless its
        header gives one; it holds the positive class's score, or a list of every class's.
      ranked: columns that may say which class each score belongs to, row by row.
      verbatim: other columns whose text must be kept as it is, such as an ID with leading zeros.
      are_outcomes: whether `labels` says if each prediction was right, and not what was true.
    """

    labels: tuple[LabelColumn, ...] = ()
    scores: dict[str, ByClass] = dataclasses.field(default_factory=dict)
    prediction: int | None = None
    confidence: int | None = None
    ranked: tuple[int, ...] = ()
    verbatim: tuple[int, ...] = ()
    are_outcomes: bool = False

    @property
    def text_columns(self) -> list[int]:
        indices = (*self.labels, self.prediction, *self.ranked, *self.verbatim)
        return [index for index in indices if isinstance(index, int)]

    @property
    def number_columns(self) -> list[int]:
        indices = [index for by_class in self.scores.values() for index in by_class.values()]
        return indices or [index for index in [self.confidence] if index is not None]


def of_header(header: Sequence[str], options: ReadOptions, wide: Collection[int] = ()) -> Layout:
    """`wide` lists the columns that hold a list in each row."""
    class_columns.refuse_too_many_classes(header, options)

    def named(*names: str | None) -> list[int]:
        return [index for name in names for index in matching(header, (), name)]

    # Grouping by the predicted class is useful, so such a column keeps its own role too.
    class_roles = " ".join((*LABELS, *PREDICTION)).split()
    row_columns = named(*options.row_columns.values(), options.id_column)
    free = without(header, [i for i in row_columns if squeezed(header[i]) not in class_roles])
    try:
        layout = _with_classes(free, options, wide)
    except (NoLabelColumn, _NoPredictions) as error:
        if isinstance(error, NoSuchColumn) or not (found := _without_classes(free, options, wide)):
            raise
        layout = found
    verbatim = named(options.group_column, options.cluster_column)
    verbatim += find_ids(header, options.id_column)
    if not options.has_labels:  # every other column is copied to the output
        verbatim = list(range(len(header)))
    return layout.replace(verbatim=tuple({*verbatim} - {*layout.number_columns}))


def of_table(table: Table, options: ReadOptions) -> Layout:
    wide = {index for index, column in enumerate(table.columns) if column.is_wide}
    try:
        return of_header(table.header, options, wide)
    except InputError as error:
        raise type(error)(f"{table.path} {error}") from error


def table_options(options: ReadOptions) -> TableOptions:
    """Tells a file's reader how to recognise the header of a table of predictions."""

    def column_types(header: Sequence[str]) -> ColumnTypes:
        layout = of_header(header, options)
        return ColumnTypes(layout.text_columns, layout.number_columns)

    def are_column_names(header: Sequence[str]) -> bool:
        require = label_columns.find_labels_or_outcomes if options.has_labels else of_header
        try:
            require(header, options)
        except InputError:
            return False
        return True

    return TableOptions(
        column_types=column_types,
        are_column_names=are_column_names,
        formats="CSV, TSV, JSON, JSON Lines, Parquet, .xlsx or .npz",
        sheet_advice="Choose with `sheet`.",
        sheet=options.sheet,
        limit_factor=options.limit_factor,
    )


def _with_classes(header: Sequence[str], options: ReadOptions, wide: Collection[int]) -> Layout:
    scores = class_columns.named_by_user(header, options)
    taken = [index for by_class in scores.values() for index in by_class.values()]
    labels = label_columns.find(header, options, taken) if options.needs_label_column else ()
    is_a_confidence = len(taken) == 1 and taken[0] in matching(header, CONFIDENCE)
    if is_a_confidence and labels and labels[0] in matching(header, CORRECT):
        # Whatever keyword names it, a confidence is not the probability of a class "correct".
        return Layout(labels=labels, confidence=taken[0], are_outcomes=True)
    if labels and isinstance(labels[0], int):
        taken.append(labels[0])
    free = without(header, taken)
    if not (scores or options.confidence_column):
        scores = score_columns.find_for_every_class(free, options.kind, wide)
    if scores:
        return _with_scores(free, labels, scores, options, wide)
    if layout := _with_one_number(without(free, wide), labels, options):
        return layout
    if lists := [free[index] for index in wide if free[index]]:
        raise _NoPredictions(
            f"doesn't say whether {listed(lists)} holds logits or probabilities. Give "
            "`kind='logits'` or `kind='probs'`, or name it with `logit_columns` or `prob_columns`."
        )
    raise _NoPredictions(
        f"has no predictions among {listed(header)}. It needs logits or probabilities for each "
        "class (as logit_* or prob_*), a predicted label with a confidence, or one probability for "
        "two classes. Name them with `logit_columns`, `prob_columns`, or `prediction_column` and "
        f"`confidence_column`. {OUTCOME_ADVICE}"
    )


def _with_scores(
    header: Sequence[str],
    labels: tuple[LabelColumn, ...],
    scores: dict[str, ByClass],
    options: ReadOptions,
    wide: Collection[int],
) -> Layout:
    """Beside the scores, a predicted label and a confidence serve only as cross-checks."""
    narrow = without(header, wide)
    prediction = find_first(narrow, PREDICTION, options.prediction_column)
    confidence = find_first(narrow, CONFIDENCE, options.confidence_column)
    if prediction is None and confidence is not None:
        # `calib-jax predict` writes its own answer as "class", beside "confidence".
        answers = matching(narrow, ("class",))
        prediction = answers[0] if answers else None
        labels = tuple(label for label in labels if label not in answers)
    ranked = top_classes.find(header, next(iter(scores.values())), wide, options.names_scores)
    return Layout(
        labels=labels, scores=scores, prediction=prediction, confidence=confidence, ranked=ranked
    )


def _with_one_number(
    header: Sequence[str], labels: tuple[LabelColumn, ...], options: ReadOptions
) -> Layout | None:
    """A predicted label with its confidence, or one class's score.

    If the names allow both, the values decide later, in `plausibility.confidence_column`.
    """
    prediction = find(header, PREDICTION, options.prediction_column, "prediction_column")
    confidence = find(header, CONFIDENCE, options.confidence_column, "confidence_column")
    if prediction is None and len(labels) < 2:  # beside "true_label", "label" is the model's
        prediction = find(header, ("label class",), None, "prediction_column")
    is_top_label = prediction is not None and confidence is not None
    scores = {}
    if not options.confidence_column:
        scores = score_columns.find_for_one_class(
            header, options.kind, must_be_unique=not is_top_label
        )
    ranked = top_classes.find(header, scores.get("probs", {})) if prediction is None else ()
    if ranked and not any(isinstance(label, dict) for label in labels):
        (confidence,) = scores["probs"].values()  # the top k classes, where k is 1
        return Layout(labels=labels, prediction=ranked[0], confidence=confidence)
    if not (scores or is_top_label):
        return None
    labels = tuple(label for label in labels if label != prediction)
    return Layout(labels=labels, scores=scores, prediction=prediction, confidence=confidence)


def _without_classes(
    header: Sequence[str], options: ReadOptions, wide: Collection[int]
) -> Layout | None:
    """For a table that lacks the true or the predicted labels, but has each row's confidence."""
    narrow = without(header, wide)
    confidence = find(narrow, CONFIDENCE, options.confidence_column, "confidence_column")
    if not options.needs_label_column:
        return None if confidence is None else Layout(confidence=confidence)
    if (correct := find_first(narrow, CORRECT)) is None:
        return None
    if confidence is not None:
        return Layout(labels=(correct,), confidence=confidence, are_outcomes=True)
    scores = class_columns.named_by_user(header, options)
    if not (scores := scores or score_columns.find_for_every_class(header, options.kind, wide)):
        raise InputError(
            f"has {header[correct]!r}, but no confidence among {listed(header)}. Name the "
            "probability of each row's predicted label with `confidence_column`."
        )
    return Layout(labels=(correct,), scores=scores, are_outcomes=True)
