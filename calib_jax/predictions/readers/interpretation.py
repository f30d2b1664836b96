"""Turns a table's columns into validated predictions, whatever the file format."""

from collections.abc import Sequence

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import softmax
from calib_jax.predictions.readers import (
    class_columns,
    class_lists,
    label_columns,
    plausibility,
    score_columns,
    top_classes,
)
from calib_jax.predictions.readers import labels as labelling
from calib_jax.predictions.readers.class_columns import ByClass
from calib_jax.predictions.readers.class_lists import Classes
from calib_jax.predictions.readers.column_names import CERTAIN_LABELS, CORRECT
from calib_jax.predictions.readers.label_columns import LabelColumn
from calib_jax.predictions.readers.labels import Labels
from calib_jax.predictions.readers.layouts import Layout
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import NO_CLASSES, Predictions, Reading
from calib_jax.predictions.tables.headers import matching, squeezed
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import name_key

_TITLES = {"logits": "Logits", "probs": "Probabilities"}
_IS_RIGHT = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "right", "correct"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "wrong", "incorrect"), False),
}


def outcomes_of(column: Labels, meaning: str | None = None) -> np.ndarray:
    """Reads a column of yes and no. By default, it says whether each prediction was right."""
    answers = [_IS_RIGHT.get(name_key(text)) for text in column.spellings]
    if None in answers:
        advice = "" if meaning else " If this column holds the true classes, rename it to 'label'."
        raise column.fault(
            code := answers.index(None),
            f"{column.spellings[code]!r:.80} doesn't say whether "
            f"{meaning or 'the prediction was right'}, as 1 or 0 and true or false do.{advice}",
        )
    return np.array(answers)[column.codes]


class Interpreter:
    """Reads one table, and collects remarks and warnings for the user along the way.

    The true labels are in `label_column` of `label_table`. That is the table itself, or another
    with the same rows.
    """

    def __init__(
        self,
        table: Table,
        layout: Layout,
        options: ReadOptions,
        label_table: Table,
        label_column: LabelColumn,
    ):
        self._table, self._layout, self._options = table, layout, options
        self._remarks: list[str] = []
        self._warnings: list[str] = []
        self._label_indices = label_columns.indices_of(label_column)
        self._label_name = ",".join(label_table.columns[i].name for i in self._label_indices)
        num_labels = label_columns.num_rows(label_table, label_column)
        table.require_a_row_each(num_labels, *layout.number_columns)
        self._true = label_columns.read_true_labels(label_table, label_column)

    def read(self) -> Predictions:
        table, layout, options = self._table, self._layout, self._options
        is_named_correct = matching([self._label_name], CORRECT) and not options.label_column
        if layout.are_outcomes or (options.labels and is_named_correct):
            title = "Whether each prediction was right"
            predictions = self._from_outcomes()
        else:
            title = "True labels"
            predictions = self._from_scores()
            if not (options.label_column or options.labels):
                plausibility.check_true_labels(table, layout, predictions, self._warnings)
        source = options.labels or table.named(self._label_indices)
        reading = Reading(
            label_column=options.labels or self._label_name,
            remarks=(f"{title}: {source}.", *self._remarks, *table.remarks),
            warnings=tuple(dict.fromkeys(self._warnings)),
        )
        return predictions.replace(
            reading=reading, fingerprint=table.fingerprint, full_fingerprint=table.full_fingerprint
        )

    def _from_outcomes(self) -> Predictions:
        """For rows that say whether the model was right, but not what the classes were."""
        table, is_right = self._table, outcomes_of(self._true)
        confidence, indices = self._confidence()
        if confidence.shape != is_right.shape:
            raise InputError(f"{table.path} must have one confidence and one outcome in each row.")
        self._remarks.append(f"The confidence of each prediction: {table.named(indices)}.")
        return Predictions(
            name=str(table.path),
            form="confidence",
            values=np.clip(confidence, 0, 1),
            labels=np.zeros(len(is_right), int),
            predicted=(~is_right).astype(int),
            class_names=NO_CLASSES,
        )

    def _confidence(self) -> tuple[np.ndarray, list[int]]:
        table, layout = self._table, self._layout
        if layout.confidence is not None:
            return score_columns.probabilities(table, layout.confidence), [layout.confidence]
        form, by_class = next(iter(layout.scores.items()))
        indices = list(by_class.values())
        values = score_columns.read_scores(table, form, indices)
        if values.ndim == 1:
            raise InputError(
                f"{table.path}: if {table.named(indices)} is the probability of each row's "
                "predicted label, name it with `confidence_column`. If it is one class's, give the "
                "true labels."
            )
        values = score_columns.of_every_class(table, form, indices, values, self._warnings)
        return (softmax(values) if form == "logits" else values).max(axis=1), indices

    def _from_scores(self) -> Predictions:
        """The scores may turn out to be confidences, the top k classes', or each class's."""
        table, layout, options = self._table, self._layout, self._options
        if not layout.scores:
            return self._top_label(layout.confidence)
        form, by_class = next(iter(layout.scores.items()))
        indices = list(by_class.values())
        is_single = len(indices) == 1 and not table.columns[indices[0]].is_wide
        may_be_confidence = is_single and not options.names_scores
        if may_be_confidence and layout.prediction is not None:
            positive = options.positive_class
            column = plausibility.confidence_column(table, layout, self._true, positive)
            if column is not None:
                return self._top_label(column)
        values = score_columns.read_scores(table, form, indices)
        if ranking := top_classes.read(table, layout.ranked, values, options):
            return self._top_classes(form, indices, values, ranking)
        predictions = self._every_class(form, by_class, values)
        if may_be_confidence and form == "probs" and layout.prediction is None:
            plausibility.check_one_probability(table, indices[0], predictions, self._warnings)
        return predictions

    def _every_class(self, form: str, by_class: ByClass, values: np.ndarray) -> Predictions:
        table, true, options = self._table, self._true, self._options
        indices, is_single, title = list(by_class.values()), values.ndim == 1, _TITLES[form]
        values = score_columns.of_every_class(table, form, indices, values, self._warnings)
        score_columns.require_agreement(table, self._layout.scores, values)
        if is_single:
            (name,) = by_class
            tag = class_columns.class_of(self._label_name, class_columns.PREFIXES["one-hot"])
            if name_key(tag or self._label_name) == name_key(name):
                name = ""  # beside prob_0, a 1 in label_0 is the positive class
            classes, values = class_lists.of_one_score(table, name, values, true, options)
            title += f" of the class {classes.names[classes.positive]!r}"
        else:
            classes, values = class_lists.of_scores(table, by_class, values, true, options)
        self._remarks += [*classes.remarks, f"{title}: {table.named(indices)}."]
        predictions = self._with_labels(form, values, values.argmax(axis=1), classes)
        plausibility.check_class_order(table, self._layout.prediction, predictions, self._warnings)
        return predictions

    def _top_label(self, confidence: int | None) -> Predictions:
        table, prediction = self._table, self._layout.prediction
        assert confidence is not None
        if prediction is None:
            raise InputError(
                f"{table.path} has confidences, but no predicted labels to compare with the true "
                "ones. Name them with `prediction_column`, or give a column called 'correct' in "
                "place of the true labels."
            )
        table.require_a_row_each(len(self._true.codes), prediction, confidence)
        predicted, values = score_columns.read_top_label(table, prediction, confidence)
        classes = self._observed_classes(predicted)
        self._remarks.append(
            f"Predicted labels: {table.named([prediction])}. Their confidence: "
            f"{table.named([confidence])}."
        )
        indices = self._class_indices(predicted, classes)
        predictions = self._with_labels("confidence", values, indices, classes)
        is_named = self._options.confidence_column is not None
        plausibility.check_confidence(table, confidence, predictions, is_named, self._warnings)
        return predictions

    def _top_classes(
        self, form: str, indices: Sequence[int], values: np.ndarray, ranking: Labels
    ) -> Predictions:
        table, classes = self._table, self._observed_classes(ranking)
        ranked, (size, width) = self._class_indices(ranking, classes), values.shape
        self._remarks.append(
            f"{_TITLES[form]}: {table.named(indices)}, of the classes in "
            f"{table.named(self._layout.ranked)}."
        )
        if width == len(classes.names):
            by_class = np.take_along_axis(values, np.argsort(ranked, axis=1), axis=1)
            by_class = score_columns.of_every_class(table, form, indices, by_class, self._warnings)
            return self._with_labels(form, by_class, by_class.argmax(axis=1), classes)
        if form == "logits":
            raise InputError(
                f"{table.path} has the logits of only the top {width} of {len(classes.names):,} "
                "classes, which don't determine a probability. Save probabilities, or every class."
            )
        self._remarks.append(f"Only {width} classes a row are listed, so the top one is scored.")
        best = np.arange(size), values.argmax(axis=1)
        return self._with_labels("confidence", np.maximum(values[best], 0), ranked[best], classes)

    def _observed_classes(self, predicted: Labels) -> Classes:
        options = self._options
        classes = class_lists.observed(self._table, self._true, predicted, options, self._warnings)
        if len(classes.names) != 2 or not self._layout.ranked:
            return classes
        positive = labelling.positive_index(classes.names, options.positive_class)
        return classes.replace(positive=positive)

    def _with_labels(
        self, form: str, values: np.ndarray, predicted: np.ndarray, classes: Classes
    ) -> Predictions:
        table, columns = self._table, self._layout.labels
        try:
            labels = self._class_indices(self._true, classes)
        except InputError as error:
            if len(columns) > 1:
                raise self._ambiguity(columns[1]) from error
            raise
        self._require_rivals_to_agree(classes, labels, predicted)
        return Predictions(
            name=str(table.path),
            form=form,
            values=values,
            labels=labels,
            predicted=predicted,
            class_names=classes.names,
            positive=classes.positive,
        )

    def _require_rivals_to_agree(
        self, classes: Classes, labels: np.ndarray, predicted: np.ndarray
    ) -> None:
        """Other columns may be named like the true labels. A vaguer one may hold predictions."""
        table, columns = self._table, self._layout.labels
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
                raise self._ambiguity(rival) from error
            certain = CERTAIN_LABELS.split()
            is_certain = [squeezed(table.header[index]) in certain for index in (columns[0], rival)]
            is_the_prediction = is_certain == [True, False] and np.array_equal(
                other_labels, predicted
            )
            if not (np.array_equal(other_labels, labels) or is_the_prediction):
                raise self._ambiguity(rival)

    def _ambiguity(self, rival: LabelColumn) -> InputError:
        table, columns = self._table, (self._layout.labels[0], rival)
        names = " and ".join(table.named(label_columns.indices_of(column)) for column in columns)
        return InputError(
            f"{table.path} has {names}, and either might hold the true labels. Choose with "
            "`label_column`."
        )

    def _class_indices(self, labels: Labels, classes: Classes) -> np.ndarray:
        by_spelling = classes.of(labels)
        indices = labelling.indices(labels, by_spelling, classes.names)
        if merged := labelling.respellings(labels, by_spelling, classes.names):
            more = f", and {len(merged) - 5:,} more" if len(merged) > 5 else ""
            self._warnings.append(
                f"{self._table.path}: different spellings were merged, reading "
                f"{', '.join(merged[:5])}{more}."
            )
        return indices
