"""Reads predictions from a CSV or TSV file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from calib_jax.audit import labels as labelling
from calib_jax.audit.cells import Cells
from calib_jax.audit.columns import ByClass
from calib_jax.audit.saved import ReadOptions, Saved, both_classes, require_agreement
from calib_jax.errors import InputError
from calib_jax.metrics.rows import SUM_TOLERANCE


def read_table(path: Path, options: ReadOptions) -> Saved:
    cells = Cells(path, options)
    layout = cells.layout
    labels, where = _labels(cells, layout.label)
    if layout.prediction is not None and layout.confidence is not None:
        return _top_label(path, cells, layout.prediction, layout.confidence, options)
    form, by_class = next(iter(layout.scores.items()))
    if layout.prediction is not None and "" in by_class and form == "probs":
        # Beside a predicted label, a bare "probability" is either that label's or class 1's.
        if len(labelling.observed_classes([(labels, where)])) > 2:
            return _top_label(path, cells, layout.prediction, by_class[""], options)
        name = cells.header[by_class[""]]
        raise InputError(
            f"{path}: column {name!r} could be the predicted label's probability or the positive "
            "class's. Name it with --confidence_column or with --prob_columns."
        )
    values = {form: _scores(cells, form, columns) for form, columns in layout.scores.items()}
    if len(values) == 2:
        require_agreement(str(path), values["logits"], values["probs"], "Choose one with --kind.")
    names: Sequence[str] = tuple(by_class)
    if len(names) == 1:
        names = labelling.binary_classes(labels, options.positive_class or names[0] or None, where)
    names = tuple(options.class_names or names)
    if len(names) != values[form].shape[1]:
        raise InputError(
            f"{path} has {values[form].shape[1]} classes, but {len(names)} class names."
        )
    return Saved(
        name=str(path),
        form=form,
        values=values[form],
        labels=labelling.indices(labels, names, where),
        predicted=values[form].argmax(axis=1),
        class_names=names,
    )


def _top_label(
    path: Path, cells: Cells, prediction: int, confidence: int, options: ReadOptions
) -> Saved:
    both = [_labels(cells, cells.layout.label), _labels(cells, prediction)]
    true_names, predicted_names = (labelling.observed_classes([column]) for column in both)
    if (
        not options.class_names
        and true_names[0].isdigit() != predicted_names[0].isdigit()
        and not {*true_names} & {*predicted_names}
    ):
        raise InputError(
            f"{path} gives one of its true and predicted labels as names and the other as numbers. "
            "Give --class_names in the order of the numbers."
        )
    names = tuple(options.class_names or labelling.observed_classes(both))
    labels, predicted = (labelling.indices(column, names, where) for column, where in both)
    return Saved(
        name=str(path),
        form="confidence",
        values=_probabilities(cells, confidence),
        labels=labels,
        predicted=predicted,
        class_names=names,
    )


def _labels(cells: Cells, column: int | ByClass) -> tuple[np.ndarray, labelling.Where]:
    indices = [column] if isinstance(column, int) else list(column.values())

    def where(row: int) -> str:
        return cells.where(row, indices)

    if isinstance(column, int):
        return cells.text(column), where
    one_hot = np.stack([cells.numbers(index) for index in indices], axis=1)
    return np.array(list(column))[labelling.from_one_hot(one_hot, where)], where


def _scores(cells: Cells, form: str, by_class: ByClass) -> np.ndarray:
    indices, read = list(by_class.values()), _logits if form == "logits" else _probabilities
    if len(indices) == 1:
        return both_classes(form, read(cells, indices[0]))
    values = np.stack([read(cells, index) for index in indices], axis=1)
    if form == "logits":
        if (impossible := np.isinf(values.max(axis=1))).any():
            raise InputError(f"{cells.where(impossible.argmax(), indices)}: every logit is -inf.")
    elif (bad := abs((totals := values.sum(axis=1)) - 1) > SUM_TOLERANCE + 1e-9).any():
        raise InputError(
            f"{cells.where(bad.argmax(), indices)}: the probabilities sum to "
            f"{totals[bad.argmax()]:.4g}, not to 1 within {SUM_TOLERANCE}. Is a class missing?"
        )
    return values


def _logits(cells: Cells, index: int) -> np.ndarray:
    values = cells.numbers(index)
    cells.refuse(values == np.inf, index, "a logit can't be infinite")
    return values


def _probabilities(cells: Cells, index: int) -> np.ndarray:
    values = cells.numbers(index)
    cells.refuse(
        (values < 0) | (values > 1 + SUM_TOLERANCE),
        index,
        "{} is not a probability from 0 to 1. Percentages need a % in the cell or in the header, "
        "and logits need --logit_columns",
    )
    return values
