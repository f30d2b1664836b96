"""Settles whether one score beside a predicted label is that label's or the positive class's."""

from collections.abc import Sequence

import numpy as np

from calib_jax.errors import InputError
from calib_jax.predictions.readers import label_columns, plausibility
from calib_jax.predictions.readers import labels as labelling
from calib_jax.predictions.readers.labels import Labels
from calib_jax.predictions.readers.layouts import Layout
from calib_jax.predictions.readers.score_columns import probabilities
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import name_key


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
        if plausibility.is_one_class_probability(probabilities(table, index), predicted.codes):
            return None
        raise ambiguity(table, [index])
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


def require_positive_class(table: Table, prediction: int, index: int, probs: np.ndarray) -> None:
    """Without true labels, refuses a probability that may be the predicted label's."""
    predicted = label_columns.read_labels(table, [prediction])
    if len(predicted.spellings) > 2 or (
        probs.min() >= 0.5 and not plausibility.splits_at_a_threshold(probs, predicted.codes)
    ):
        raise ambiguity(table, [index])


def ambiguity(table: Table, indices: Sequence[int]) -> InputError:
    return InputError(
        f"{table.path}: {table.named(indices)} could be the predicted label's probability or the "
        "positive class's. Name it with `confidence_column` or with `prob_columns`."
    )
