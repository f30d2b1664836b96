"""Catches files that are valid as they were read, but were probably meant another way."""

import math
from collections.abc import Iterator

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.rows import pick
from calib_jax.predictions.readers import columns, label_columns
from calib_jax.predictions.readers import labels as labelling
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.headers import squeezed
from calib_jax.predictions.tables.named_columns import Table

_MIN_ROWS = 20  # for a pattern that every row shows to be no coincidence
_MIN_CLASS_ROWS = 10  # a rarer class can be absent from one column by chance
_UNLIKELY = 0.01


def splits_at_a_threshold(values: np.ndarray, classes: np.ndarray) -> bool:
    """Whether there are two classes, and all of one's values lie below all of the other's."""
    is_first = classes == classes[0]
    if is_first.all() or np.ptp(classes[~is_first]):
        return False
    first, second = values[is_first], values[~is_first]
    return bool(first.max() < second.min() or second.max() < first.min())


def is_one_class_probability(values: np.ndarray, predicted: np.ndarray) -> bool:
    """Of two classes, the predicted one's probability is at least 0.5, and doesn't decide it."""
    if np.ptp(predicted) == 0:
        return bool(values.max() < 0.5)
    return bool(values.min() < 0.5) and splits_at_a_threshold(values, predicted)


def check_confidence(
    table: Table, index: int, saved: Predictions, is_flagged: bool, warnings: list[str]
) -> None:
    """Reports confidences below 1/K, which can't be the top probability of K classes."""
    num_classes = max(len(saved.class_names), 2)
    is_low = saved.values < 1 / num_classes - 0.005  # with room for two decimals' rounding
    if not is_low.any():
        return
    cause = (
        f"{table.where(int(is_low.argmax()), [index])}: a confidence under {1 / num_classes:.2g} "
        f"can't be the top probability of {num_classes} classes ({is_low.sum():,} rows have one)."
    )
    if num_classes == 2 and (
        not is_flagged or is_one_class_probability(saved.values, saved.predicted)
    ):
        name = table.columns[index].name
        raise InputError(
            f"{cause} If it is the positive class's probability, give --prob_columns={name!r}. If "
            "the model has more classes, list them with --class_names. If it is the predicted "
            f"label's probability all the same, give --confidence_column={name!r}."
        )
    warnings.append(f"{cause} It is scored as the probability of the predicted label.")


def check_one_probability(
    table: Table, index: int, saved: Predictions, warnings: list[str]
) -> None:
    """Hugging Face's pipelines write the predicted `label`, and its confidence as `score`."""
    positive_probs = saved.values[:, saved.positive]
    if len(positive_probs) < _MIN_ROWS or positive_probs.min() < 0.5 or not np.ptp(positive_probs):
        return
    cause = (
        f"{table.path}, {table.named([index])}: no value is under 0.5, so this may be the "
        "confidence of a predicted label, not the positive class's probability. Name it with "
        "--confidence_column or with --prob_columns."
    )
    if squeezed(table.columns[index].name) == "score" and np.ptp(saved.labels):
        raise InputError(cause)
    warnings.append(cause)


def check_truth(
    table: Table, layout: columns.Layout, index: int, saved: Predictions, warnings: list[str]
) -> None:
    """Reports a label column that seems to hold the model's own predictions."""
    if not _is_the_models_answer(saved):
        return
    name = squeezed(table.columns[index].name)
    is_unlikely = np.log(np.maximum(saved.sample.top.confidence, 1e-4), dtype=float).sum() < (
        math.log(_UNLIKELY)
    )
    cause = (
        f"{table.path}: {table.named([index])} follows the model's own prediction in every row, "
        "so it may not hold the true labels."
    )
    if layout.prediction is None and name not in columns.CERTAIN_LABELS.split():
        other = next(_other_labels(table, layout, saved, is_unlikely), None)
        if other is not None or layout.confidence is not None or (is_unlikely and name == "class"):
            hint = "" if other is None else f", perhaps {table.columns[other].name!r}"
            raise InputError(f"{cause} Name the label column with --label_column{hint}.")
    if is_unlikely:
        warnings.append(f"{cause} If it does, name it with --label_column.")


def warnings_about(saved: Predictions) -> list[str]:
    return [*saved.reading.warnings, *_ordering_warnings(saved)]


def _ordering_warnings(saved: Predictions) -> Iterator[str]:
    """Signs that the labels and the predictions number the classes differently."""
    labels, predicted, size = saved.labels, saved.predicted, len(saved.labels)
    for shift in (1, -1) if len(saved.class_names) > 2 else ():
        end = 0 if shift == 1 else len(saved.class_names) - 1
        is_better = label_columns.is_clearly_better(
            labels == predicted + shift, labels == predicted
        )
        are_ranges_shifted = saved.form == "confidence" and np.array_equal(
            np.unique(labels), np.unique(predicted) + shift
        )
        is_numbered = all(name.isdigit() for name in saved.class_names)
        if end not in labels and (is_better or (are_ranges_shifted and is_numbered)):
            yield (
                f"{saved.name}: the true labels look one {'higher' if shift == 1 else 'lower'} "
                "than the predicted ones, as when one column counts the classes from 1 and the "
                "other from 0. If so, every result is wrong: number them alike."
            )
            return
    if size < _MIN_ROWS:
        return
    if saved.form == "confidence" and saved.has_classes:
        yield from _unmatched_classes(saved)
    top = saved.sample.top
    if top.accuracy() < top.mean_confidence() / 2:
        yield (
            f"{saved.name}: the accuracy is under half of the mean confidence. Check that the "
            "labels and the predictions have their rows, and their classes, in the same order."
        )
    if len(saved.class_names) > 2 and _is_sorted_in_every_row(saved):
        yield (
            f"{saved.name}: every row's scores fall from left to right. If they are ranks and not "
            "classes, use --prediction_column and --confidence_column."
        )


def _unmatched_classes(saved: Predictions) -> Iterator[str]:
    """Warns if one common class is never predicted and another is never the true label."""
    true, predicted = (
        np.bincount(x, minlength=len(saved.class_names)) for x in (saved.labels, saved.predicted)
    )
    only_true, only_predicted = true * (predicted == 0), predicted * (true == 0)
    if min(only_true.max(), only_predicted.max()) >= _MIN_CLASS_ROWS:
        first, second = (saved.class_names[x.argmax()] for x in (only_true, only_predicted))
        yield (
            f"{saved.name}: the true label {first!r} is never predicted, and the prediction "
            f"{second!r} is never a true label. If they are the same class, spell them alike."
        )


def _is_sorted_in_every_row(saved: Predictions) -> bool:
    if saved.form == "confidence" or saved.predicted.any() or not np.ptp(saved.values[:, 0]):
        return False
    return bool(np.all(saved.values[:, 1:] <= saved.values[:, :-1]))


def _is_the_models_answer(saved: Predictions) -> bool:
    if saved.form == "confidence":
        return bool(np.all(saved.labels == saved.predicted))
    if np.all(pick(saved.values, saved.labels) == pick(saved.values, saved.predicted)):
        return True
    # A detector's answer may come from another threshold than 0.5.
    return saved.values.shape[1] == 2 and splits_at_a_threshold(saved.probs()[:, 1], saved.labels)


def _other_labels(
    table: Table, layout: columns.Layout, saved: Predictions, is_unlikely: bool
) -> Iterator[int]:
    """The unused columns that hold only class names, and so could be the truth."""
    used, size = {*layout.number_columns, *layout.text_columns}, len(saved.labels)
    for index, column in enumerate(table.columns):
        if index in used or column.is_wide or column.num_rows != size:
            continue
        try:
            labels = label_columns.read_labels(table, [index])
            classes = labelling.classes_of(labels, saved.class_names)[labels.codes]
        except InputError:
            continue
        agreement = np.mean(classes == saved.labels)
        is_plausible = is_unlikely or (size >= _MIN_ROWS and agreement > 0.8)
        if classes.min() >= 0 and np.ptp(classes) and agreement < 1 and is_plausible:
            yield index
