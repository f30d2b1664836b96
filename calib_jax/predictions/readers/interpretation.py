"""Turns a table's columns into validated predictions, whatever the file format."""

from collections.abc import Sequence

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import (
    class_lists,
    columns,
    label_columns,
    outcomes,
    plausibility,
    score_columns,
    summary_rows,
)
from calib_jax.predictions.readers import labels as labelling
from calib_jax.predictions.readers.class_lists import Classes
from calib_jax.predictions.readers.labels import Labels
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions, Reading
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.headers import squeezed
from calib_jax.predictions.tables.named_columns import Table, UnequalLists
from calib_jax.predictions.tables.spellings import name_key

_TITLES = {"logits": "Logits", "probs": "Probabilities"}


Truth = tuple[Table, int | columns.ByClass]


def interpret(table: Table, options: ReadOptions, truth: Truth | None = None) -> Predictions:
    """`truth` is another table with the same rows, and its column of true labels."""
    return _Interpreter(table, columns.layout_of_table(table, options), options, truth).read()


class _Interpreter:
    """Reads one table, and collects remarks and warnings for the user along the way."""

    def __init__(
        self, table: Table, layout: columns.Layout, options: ReadOptions, truth: Truth | None
    ):
        self._table, self._layout, self._options = table, layout, options
        self._remarks: list[str] = []
        self._warnings: list[str] = []
        self._truth_table, self._truth = truth or (table, layout.labels[0])
        self._truth_name = ",".join(
            self._truth_table.columns[i].name for i in label_columns.indices_of(self._truth)
        )
        self._are_outcomes = layout.are_outcomes or bool(
            truth and columns.is_outcome_column(self._truth_name) and not options.label_column
        )

    def read(self) -> Predictions:
        table, layout = self._table, self._layout
        table.require_within_limits(layout.number_columns)
        truth = label_columns.indices_of(self._truth)
        self._num_rows = self._truth_table.columns[truth[0]].num_rows
        self._require_a_row_each(*layout.number_columns)
        self._true = label_columns.read_true_labels(self._truth_table, self._truth)
        saved = self._predictions()
        summary_rows.refuse(table, self._num_rows, layout.number_columns, saved.class_names)
        is_named = self._options.label_column or self._options.labels
        if isinstance(self._truth, int) and not (is_named or self._are_outcomes):
            plausibility.check_truth(table, layout, self._truth, saved, self._warnings)
        title = "Whether each prediction was right" if self._are_outcomes else "True labels"
        source = self._options.labels or table.named(truth)
        reading = Reading(
            label_column=self._options.labels or self._truth_name,
            remarks=(f"{title}: {source}.", *self._remarks, *table.remarks),
            warnings=tuple(dict.fromkeys(self._warnings)),
        )
        return saved.replace(
            reading=reading,
            fingerprint=table.fingerprint,
            full_fingerprint=table.full_fingerprint,
        )

    def _predictions(self) -> Predictions:
        table, layout, options = self._table, self._layout, self._options
        if self._are_outcomes:
            saved, remark = outcomes.read_outcomes(table, layout, self._true, self._warnings)
            self._remarks.append(remark)
            return saved
        if not layout.scores:
            assert layout.confidence is not None
            return self._top_label(layout.confidence)
        form, by_class = next(iter(layout.scores.items()))
        indices = list(by_class.values())
        is_single = len(indices) == 1 and not table.columns[indices[0]].is_wide
        is_flagged = bool(options.logit_columns or options.prob_columns)
        if is_single and not is_flagged and layout.prediction is not None:
            confidence = self._confidence_beside(form, by_class)
            if confidence is not None:
                return self._top_label(confidence)
        values = score_columns.read_scores(table, form, indices)
        if ranking := self._ranking(values):
            return self._ranked(form, indices, values, ranking)
        saved = self._by_class(form, by_class, values)
        if is_single and form == "probs" and not is_flagged and layout.prediction is None:
            plausibility.check_one_probability(table, indices[0], saved, self._warnings)
        return saved

    def _by_class(self, form: str, by_class: columns.ByClass, values: np.ndarray) -> Predictions:
        table, indices, is_single = self._table, list(by_class.values()), values.ndim == 1
        values = score_columns.of_every_class(table, form, indices, values, self._warnings)
        for other, others in list(self._layout.scores.items())[1:]:
            probs = score_columns.read_scores(table, other, [*others.values()])
            probs = score_columns.of_every_class(table, other, [*others.values()], probs, [])
            if set(others) == set(by_class) and len(others) > 1:
                probs = probs[:, [list(others).index(name) for name in by_class]]
            score_columns.require_agreement(table, values, probs)
        if is_single:
            (name,) = by_class
            if name_key(columns.tag_of(self._truth_name)) == name_key(name):
                name = ""  # beside prob_0, a 1 in label_0 is the positive class
            classes, values = class_lists.of_one_score(
                table, name, values, self._true, self._options
            )
        else:
            classes, values = class_lists.of_scores(
                table, by_class, values, self._true, self._options
            )
        title = _TITLES[form]
        title += f" of the class {classes.names[classes.positive]!r}" if is_single else ""
        self._remarks += [*classes.remarks, f"{title}: {table.named(indices)}."]
        saved = self._saved(form, values, values.argmax(axis=1), classes)
        self._cross_check_predictions(saved)
        return saved

    def _top_label(self, confidence: int) -> Predictions:
        table, prediction = self._table, self._layout.prediction
        if prediction is None:
            raise InputError(
                f"{table.path} has confidences, but no predicted labels to compare with the true "
                "ones. Name them with --prediction_column, or give a column called 'correct' in "
                "place of the true labels."
            )
        self._require_a_row_each(prediction, confidence)
        predicted = label_columns.read_labels(table, [prediction])
        values = score_columns.probabilities(table, confidence)
        if predicted.codes.ndim > 1 or values.ndim > 1:
            raise InputError(f"{table.path} must have one predicted label and confidence a row.")
        classes = self._observed_classes(predicted)
        self._remarks.append(
            f"Predicted labels: {table.named([prediction])}. Their confidence: "
            f"{table.named([confidence])}."
        )
        saved = self._saved(
            "confidence", np.maximum(values, 0), self._indices(predicted, classes), classes
        )
        is_flagged = self._options.confidence_column is not None
        plausibility.check_confidence(table, confidence, saved, is_flagged, self._warnings)
        return saved

    def _confidence_beside(self, form: str, by_class: columns.ByClass) -> int | None:
        """Beside a predicted label, one score is that label's or the positive class's.

        Returns the column of confidences, or None if the score is the positive class's.
        """
        table, layout = self._table, self._layout
        ((name, index),) = by_class.items()
        if form == "logits" or name:
            return layout.confidence
        assert layout.prediction is not None
        self._require_a_row_each(layout.prediction)
        predicted = label_columns.read_labels(table, [layout.prediction])
        keys = [{*map(name_key, x.spellings)} for x in (self._true, predicted)]
        if max(map(len, keys)) > 2:
            return index if layout.confidence is None else layout.confidence
        if layout.confidence is not None:
            return None if self._restates_confidence(index, predicted) else layout.confidence
        if plausibility.is_one_class_probability(
            score_columns.probabilities(table, index), predicted.codes
        ):
            return None
        raise InputError(
            f"{table.path}: {table.named([index])} could be the predicted label's probability or "
            "the positive class's. Name it with --confidence_column or with --prob_columns."
        )

    def _restates_confidence(self, index: int, predicted: Labels) -> bool:
        """Whether the column is the positive class's probability behind the confidences."""
        assert self._layout.confidence is not None
        try:
            positive_probs, confidence = (
                score_columns.probabilities(self._table, i)
                for i in (index, self._layout.confidence)
            )
            names = labelling.binary_classes(self._true, self._options.positive_class)
            is_positive = labelling.classes_of(predicted, names)[predicted.codes] == 1
        except InputError:
            return False
        return np.array_equal(is_positive, positive_probs > 0.5) and np.allclose(
            np.maximum(positive_probs, 1 - positive_probs), confidence, 0, 1e-6
        )

    def _ranking(self, values: np.ndarray) -> Labels | None:
        """The class of each score in each row, if the file lists the top k classes."""
        table, indices = self._table, self._layout.ranked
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
        if repeats.any() or np.any(values[:, 0] < values[:, 1]) or self._options.prob_columns:
            return None
        raise InputError(
            f"{table.path}: {table.named(indices)} could be one-hot labels, or the classes in "
            "order of rank. Give --prob_columns if each probability column is one class's, or else "
            "--prediction_column and --confidence_column."
        )

    def _ranked(
        self, form: str, indices: Sequence[int], values: np.ndarray, ranking: Labels
    ) -> Predictions:
        table, classes = self._table, self._observed_classes(ranking)
        ranked, (size, width) = self._indices(ranking, classes), values.shape
        self._remarks.append(
            f"{_TITLES[form]}: {table.named(indices)}, of the classes in "
            f"{table.named(self._layout.ranked)}."
        )
        if width == len(classes.names):
            by_class = np.take_along_axis(values, np.argsort(ranked, axis=1), axis=1)
            by_class = score_columns.of_every_class(table, form, indices, by_class, self._warnings)
            return self._saved(form, by_class, by_class.argmax(axis=1), classes)
        if form == "logits":
            raise InputError(
                f"{table.path} has the logits of only the top {width} of {len(classes.names):,} "
                "classes, which don't determine a probability. Save probabilities, or every class."
            )
        self._remarks.append(f"Only {width} classes a row are listed, so the top one is scored.")
        best = np.arange(size), values.argmax(axis=1)
        return self._saved("confidence", np.maximum(values[best], 0), ranked[best], classes)

    def _observed_classes(self, predicted: Labels) -> Classes:
        table, true = self._table, self._true
        if given := class_lists.given_names(table, self._options):
            return self._named(given, self._options.labels_are)
        keys = [{*map(name_key, labels.spellings)} for labels in (true, predicted)]
        names = labelling.observed_classes(predicted, true)
        if not keys[0] & keys[1] and not all(key.isdigit() for key in keys[0] | keys[1]):
            raise InputError(
                f"{table.path} has no class in common between its true labels, "
                f"{listed(true.spellings)}, and its predicted ones, {listed(predicted.spellings)}. "
                "Spell them alike or, if one column holds numbers, give --class_names in their "
                "order."
            )
        for labels in (true, predicted):
            labelling.refuse_outliers(labels, names, limits.limit("classes", table.limit_factor))
        if lookalikes := labelling.lookalikes(names):
            self._warnings.append(
                f"{table.path}: {listed(lookalikes)} all occur among the predictions, so they "
                "count as different classes. If they are the same, give --class_names."
            )
        return self._named(names, None)

    def _named(self, names: tuple[str, ...], labels_are: str | None) -> Classes:
        has_positive = len(names) == 2 and self._layout.ranked
        positive = (
            labelling.positive_index(names, self._options.positive_class) if has_positive else 1
        )
        return Classes(names=names, labels_are=labels_are, positive=positive)

    def _saved(
        self, form: str, values: np.ndarray, predicted: np.ndarray, classes: Classes
    ) -> Predictions:
        try:
            labels = self._indices(self._true, classes)
        except InputError as error:
            if len(self._layout.labels) > 1:
                raise self._ambiguous_truth(self._layout.labels[1]) from error
            raise
        self._require_rivals_agree(labels, predicted, classes)
        return Predictions(
            name=str(self._table.path),
            form=form,
            values=values,
            labels=labels,
            predicted=predicted,
            class_names=classes.names,
            positive=classes.positive,
        )

    def _indices(self, labels: Labels, classes: Classes) -> np.ndarray:
        class_indices = classes.of(labels)
        indices = labelling.indices(labels, class_indices, classes.names)
        if merged := labelling.respellings(labels, class_indices, classes.names):
            more = f", and {len(merged) - 5:,} more" if len(merged) > 5 else ""
            self._warnings.append(
                f"{self._table.path}: different spellings were merged, reading "
                f"{', '.join(merged[:5])}{more}."
            )
        return indices

    def _require_rivals_agree(
        self, labels: np.ndarray, predicted: np.ndarray, classes: Classes
    ) -> None:
        """If several columns are named like the true labels, requires them to agree."""
        table = self._table
        for rival in self._layout.labels[1:]:
            assert isinstance(rival, int) and isinstance(self._truth, int)
            if table.columns[rival].num_rows != len(labels):
                continue
            values = table.values(rival)
            if values.dtype.kind == "f" and np.any(values % 1):  # soft targets, or a coordinate
                continue
            try:
                other = label_columns.read_true_labels(table, rival)
                other_labels = classes.of(other)[other.codes]
            except InputError as error:
                raise self._ambiguous_truth(rival) from error
            first, second = (
                squeezed(table.header[index]) in columns.CERTAIN_LABELS.split()
                for index in (self._truth, rival)
            )
            is_the_prediction = first and not second and np.array_equal(other_labels, predicted)
            if not (np.array_equal(other_labels, labels) or is_the_prediction):
                raise self._ambiguous_truth(rival)

    def _ambiguous_truth(self, rival: int | columns.ByClass) -> InputError:
        first, second = (
            self._table.named(label_columns.indices_of(x)) for x in (self._truth, rival)
        )
        return InputError(
            f"{self._table.path} has {first} and {second}, and either might hold the true labels. "
            "Choose with --label_column."
        )

    def _cross_check_predictions(self, saved: Predictions) -> None:
        """Warns if the file's predicted labels suggest that the classes are in another order."""
        table, index = self._table, self._layout.prediction
        if index is None or table.columns[index].num_rows != len(saved.labels):
            return
        try:
            labels = label_columns.read_labels(table, [index])
            stated = labelling.classes_of(labels, saved.class_names)[labels.codes]
        except InputError:
            return
        if stated.ndim == 1 and stated.min() >= 0:
            rows = np.arange(len(stated))
            if count := np.sum(saved.values[rows, stated] < saved.values[rows, saved.predicted]):
                self._warnings.append(
                    f"{table.path}: in {count:,} rows, {table.named([index])} is not the most "
                    "probable class, which is the prediction that is scored. Unless it comes from "
                    "a threshold of your own, check the order of the classes."
                )

    def _require_a_row_each(self, *indices: int) -> None:
        for column in (self._table.columns[index] for index in indices):
            if column.num_rows != self._num_rows or not column.num_rows:
                raise InputError(
                    f"{self._table.path} has {column.num_rows:,} rows of {column.name} and "
                    f"{self._num_rows:,} labels."
                )
