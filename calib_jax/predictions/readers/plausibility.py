"""Catches files that are valid as they were read, but were probably meant another way."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.rows import pick
from calib_jax.predictions.readers import label_columns
from calib_jax.predictions.readers import labels as labelling
from calib_jax.predictions.readers.column_names import CERTAIN_LABELS
from calib_jax.predictions.readers.labels import Labels
from calib_jax.predictions.readers.layouts import Layout
from calib_jax.predictions.readers.score_columns import probabilities
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.headers import squeezed
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import name_key

_MIN_ROWS = 20  # for a pattern that every row shows to be no coincidence
_MIN_CLASS_ROWS = 10  # a rarer class can be absent from one column by chance
_UNLIKELY = 0.01
_SUMMARY_TITLES = {
    *("total", "totals", "grandtotal", "subtotal", "sum", "mean", "means", "average", "avg"),
    *("median", "overall", "summe", "gesamt", "mittelwert", "moyenne", "promedio", "totaal"),
}
# These follow a mean, but alone they are as likely to name an example.
_FURTHER_TITLES = {"std", "sd", "stdev", "stddev", "standarddeviation", "min", "max", "count", "n"}


def splits_at_a_threshold(values: np.ndarray, classes: np.ndarray) -> bool:
    """Whether there are two classes, and all of one's values lie below all of the other's."""
    is_first = classes == classes[0]
    if is_first.all() or np.ptp(classes[~is_first]):
        return False
    first, second = values[is_first], values[~is_first]
    return bool(first.max() < second.min() or second.max() < first.min())


def _is_one_class_probability(values: np.ndarray, predicted: np.ndarray) -> bool:
    """Of two classes, the predicted one's probability is at least 0.5, and doesn't decide it."""
    if np.ptp(predicted) == 0:
        return bool(values.max() < 0.5)
    return bool(values.min() < 0.5) and splits_at_a_threshold(values, predicted)


def confidence_column(
    table: Table, layout: Layout, true: Labels, positive_class: str | None
) -> int | None:
    """The column of the predicted label's confidence, or None to read the score as a class's."""
    form, by_class = next(iter(layout.scores.items()))
    ((class_name, index),) = by_class.items()
    if form == "logits" or class_name:
        return layout.confidence
    assert layout.prediction is not None
    table.require_a_row_each(len(true.codes), layout.prediction)
    predicted = label_columns.read_labels(table, [layout.prediction])
    if any(len({*map(name_key, labels.spellings)}) > 2 for labels in (true, predicted)):
        return index if layout.confidence is None else layout.confidence
    if layout.confidence is None:
        if _is_one_class_probability(probabilities(table, index), predicted.codes):
            return None
        raise ambiguous_score(table, [index])
    # With both columns, the score is used if it gives the predicted labels and their confidences.
    try:
        probs, confidence = probabilities(table, index), probabilities(table, layout.confidence)
        names = labelling.binary_classes(true, positive_class)
        is_positive = labelling.classes_of(predicted, names)[predicted.codes] == 1
    except InputError:
        return layout.confidence
    if not np.array_equal(is_positive, probs > 0.5):
        return layout.confidence
    is_consistent = np.allclose(np.maximum(probs, 1 - probs), confidence, 0, 1e-6)
    return None if is_consistent else layout.confidence


def ambiguous_score(table: Table, indices: Sequence[int]) -> InputError:
    return InputError(
        f"{table.path}: {table.named(indices)} could be the predicted label's probability or the "
        "positive class's. Name it with `confidence_column` or with `prob_columns`."
    )


def check_confidence(
    table: Table, index: int, predictions: Predictions, is_named: bool, warnings: list[str]
) -> None:
    """Reports confidences below 1/K, which can't be the top probability of K classes."""
    num_classes = max(len(predictions.class_names), 2)
    is_low = predictions.values < 1 / num_classes - 0.005  # with room for two decimals' rounding
    if not is_low.any():
        return
    cause = (
        f"{table.where(int(is_low.argmax()), [index])}: a confidence under {1 / num_classes:.2g} "
        f"can't be the top probability of {num_classes} classes ({is_low.sum():,} rows have one)."
    )
    if num_classes == 2 and (
        not is_named or _is_one_class_probability(predictions.values, predictions.predicted)
    ):
        name = table.columns[index].name
        raise InputError(
            f"{cause} If it is the positive class's probability, give `prob_columns`={name!r}. If "
            "the model has more classes, list them with `class_names`. If it is the predicted "
            f"label's probability all the same, give `confidence_column`={name!r}."
        )
    warnings.append(f"{cause} It is scored as the probability of the predicted label.")


def check_one_probability(
    table: Table, index: int, predictions: Predictions, warnings: list[str]
) -> None:
    """Hugging Face's pipelines write the predicted `label`, and its confidence as `score`."""
    positive_probs = predictions.values[:, predictions.positive]
    if len(positive_probs) < _MIN_ROWS or positive_probs.min() < 0.5 or not np.ptp(positive_probs):
        return
    cause = (
        f"{table.path}, {table.named([index])}: no value is under 0.5, so this may be the "
        "confidence of a predicted label, not the positive class's probability. Name it with "
        "`confidence_column` or with `prob_columns`."
    )
    if squeezed(table.columns[index].name) == "score" and np.ptp(predictions.labels):
        raise InputError(cause)
    warnings.append(cause)


def check_class_order(
    table: Table, index: int | None, predictions: Predictions, warnings: list[str]
) -> None:
    """Warns if the file's predicted labels suggest that the classes are in another order."""
    if index is None or (stated := _as_classes(table, index, predictions)) is None:
        return
    scores = predictions.values
    if count := np.sum(pick(scores, stated) < pick(scores, predictions.predicted)):
        warnings.append(
            f"{table.path}: in {count:,} rows, {table.named([index])} is not the most probable "
            "class, which is the prediction that is scored. Unless it comes from a threshold of "
            "your own, check the order of the classes."
        )


def check_true_labels(
    table: Table, layout: Layout, predictions: Predictions, warnings: list[str]
) -> None:
    """Reports a label column that seems to hold the model's own predictions."""
    if not isinstance(index := layout.labels[0], int) or not _is_the_models_answer(predictions):
        return
    name = squeezed(table.columns[index].name)
    confidence = np.maximum(predictions.sample.top.confidence, 1e-4)
    is_unlikely = np.log(confidence, dtype=float).sum() < np.log(_UNLIKELY)
    cause = (
        f"{table.path}: {table.named([index])} follows the model's own prediction in every row, "
        "so it may not hold the true labels."
    )
    if layout.prediction is None and name not in CERTAIN_LABELS.split():
        other = next(_other_labels(table, layout, predictions, is_unlikely), None)
        if other is not None or layout.confidence is not None or (is_unlikely and name == "class"):
            hint = "" if other is None else f", perhaps {table.columns[other].name!r}"
            raise InputError(f"{cause} Name the label column with `label_column`{hint}.")
    if is_unlikely:
        warnings.append(f"{cause} If it does, name it with `label_column`.")


def refuse_summary_rows(
    table: Table, num_rows: int, used: Collection[int], class_names: Sequence[str]
) -> None:
    """Looks for a title such as "Total" at the foot of the columns that aren't `used` as scores."""
    titles, used = _SUMMARY_TITLES - {*map(squeezed, class_names)}, set(used)
    for index, column in enumerate(table.columns):
        if index in used or not column.is_plain(num_rows):
            continue
        try:
            cells = table.values(index)
        except InputError:  # not numbers or text
            continue
        start = num_rows
        while start and squeezed(str(cells[start - 1])) in titles | _FURTHER_TITLES:
            start -= 1
        rows = [row for row in range(start, num_rows) if squeezed(str(cells[row])) in titles]
        # In a column of words or ratings, "average" is a value like any other.
        if rows and start and sum(str(x) == str(cells[rows[0]]) for x in cells) == 1:
            raise InputError(
                f"{table.where(rows[0], [index])}: {str(cells[rows[0]])!r} looks like a summary of "
                "the rows above, not an example. Delete the row or, if it is an example, move it "
                "up from the end."
            )


def warnings_about(predictions: Predictions) -> Iterator[str]:
    """The reader's warnings, and signs that labels and predictions number classes differently."""
    yield from predictions.reading.warnings
    labels, predicted, size = predictions.labels, predictions.predicted, len(predictions.labels)
    names = predictions.class_names
    for shift, end in ((1, 0), (-1, len(names) - 1)):
        if len(names) <= 2 or end in labels:
            continue
        is_better = labelling.is_clearly_better(labels == predicted + shift, labels == predicted)
        are_ranges_shifted = predictions.form == "confidence" and np.array_equal(
            np.unique(labels), np.unique(predicted) + shift
        )
        if is_better or (are_ranges_shifted and all(map(str.isdigit, names))):
            yield (
                f"{predictions.name}: the true labels look one "
                f"{'higher' if shift == 1 else 'lower'} than the predicted ones, as when one "
                "column counts the classes from 1 and the other from 0. If so, every result is "
                "wrong: number them alike."
            )
            return
    if size < _MIN_ROWS:
        return
    if predictions.form == "confidence" and predictions.has_classes:
        yield from _unmatched_classes(predictions)
    top = predictions.sample.top
    if top.accuracy() < top.mean_confidence() / 2:
        yield (
            f"{predictions.name}: the accuracy is under half of the mean confidence. Check that "
            "the labels and the predictions have their rows, and their classes, in the same order."
        )
    scores = predictions.values
    may_be_ranks = len(names) > 2 and predictions.form != "confidence" and not predicted.any()
    if may_be_ranks and np.ptp(scores[:, 0]) and np.all(scores[:, 1:] <= scores[:, :-1]):
        yield (
            f"{predictions.name}: every row's scores fall from left to right. If they are ranks "
            "and not classes, use `prediction_column` and `confidence_column`."
        )


def _unmatched_classes(predictions: Predictions) -> Iterator[str]:
    """Warns if one common class is never predicted and another is never the true label."""
    true = np.bincount(predictions.labels, minlength=len(predictions.class_names))
    predicted = np.bincount(predictions.predicted, minlength=len(true))
    only_true, only_predicted = true * (predicted == 0), predicted * (true == 0)
    if min(only_true.max(), only_predicted.max()) >= _MIN_CLASS_ROWS:
        first, second = (predictions.class_names[x.argmax()] for x in (only_true, only_predicted))
        yield (
            f"{predictions.name}: the true label {first!r} is never predicted, and the prediction "
            f"{second!r} is never a true label. If they are the same class, spell them alike."
        )


def _is_the_models_answer(predictions: Predictions) -> bool:
    scores, labels = predictions.values, predictions.labels
    if predictions.form == "confidence":
        return bool(np.all(labels == predictions.predicted))
    if np.all(pick(scores, labels) == pick(scores, predictions.predicted)):
        return True
    # A detector's answer may come from another threshold than 0.5.
    return scores.shape[1] == 2 and splits_at_a_threshold(predictions.probs()[:, 1], labels)


def _other_labels(
    table: Table, layout: Layout, predictions: Predictions, is_unlikely: bool
) -> Iterator[int]:
    """The unused columns that hold only class names, and so could be the truth."""
    used, size = {*layout.number_columns, *layout.text_columns}, len(predictions.labels)
    for index in range(len(table.columns)):
        if index in used or (classes := _as_classes(table, index, predictions)) is None:
            continue
        agreement = np.mean(classes == predictions.labels)
        is_plausible = is_unlikely or (size >= _MIN_ROWS and agreement > 0.8)
        if np.ptp(classes) and agreement < 1 and is_plausible:
            yield index


def _as_classes(table: Table, index: int, predictions: Predictions) -> np.ndarray | None:
    """The class that a column names in each row, or None if it holds anything else."""
    if table.columns[index].is_wide or table.columns[index].num_rows != len(predictions.labels):
        return None
    try:
        labels = label_columns.read_labels(table, [index])
        classes = labelling.classes_of(labels, predictions.class_names)[labels.codes]
    except InputError:
        return None
    return classes if classes.ndim == 1 and classes.min() >= 0 else None
