"""Reads rows that say whether the model was right, but not what the classes were."""

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import softmax
from calib_jax.predictions.readers import score_columns
from calib_jax.predictions.readers.labels import Labels
from calib_jax.predictions.readers.layouts import Layout
from calib_jax.predictions.record import NO_CLASSES, Predictions
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import name_key

_IS_RIGHT = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "right", "correct"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "wrong", "incorrect"), False),
}


def read_outcomes(
    table: Table, layout: Layout, correct: Labels, warnings: list[str]
) -> tuple[Predictions, str]:
    """Returns the predictions, and a remark on where their confidence is from."""
    for code, text in enumerate(correct.spellings):
        if name_key(text) not in _IS_RIGHT:
            raise correct.fault(
                code,
                f"{text!r:.80} doesn't say whether the prediction was right, as 1 or 0 and true or "
                "false do. If this column holds the true classes, rename it to 'label'.",
            )
    is_right = np.array([_IS_RIGHT[name_key(text)] for text in correct.spellings])[correct.codes]
    confidence, indices = _confidence(table, layout, warnings)
    if confidence.shape != is_right.shape:
        raise InputError(f"{table.path} must have one confidence and one outcome in each row.")
    predictions = Predictions(
        name=str(table.path),
        form="confidence",
        values=np.clip(confidence, 0, 1),
        labels=np.zeros(len(is_right), int),
        predicted=(~is_right).astype(int),
        class_names=NO_CLASSES,
    )
    return predictions, f"The confidence of each prediction: {table.named(indices)}."


def _confidence(table: Table, layout: Layout, warnings: list[str]) -> tuple[np.ndarray, list[int]]:
    if layout.confidence is not None:
        return score_columns.probabilities(table, layout.confidence), [layout.confidence]
    form, by_class = next(iter(layout.scores.items()))
    indices = list(by_class.values())
    values = score_columns.read_scores(table, form, indices)
    if values.ndim == 1:
        raise InputError(
            f"{table.path}: if {table.named(indices)} is the probability of each row's predicted "
            "label, name it with `confidence_column`. If it is one class's, give the true labels."
        )
    values = score_columns.of_every_class(table, form, indices, values, warnings)
    return (softmax(values) if form == "logits" else values).max(axis=1), indices
