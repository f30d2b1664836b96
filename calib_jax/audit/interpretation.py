"""Reads predictions from a CSV or TSV file."""

from pathlib import Path

import numpy as np

from calib_jax.audit import labels as labelling
from calib_jax.audit.cells import Cells
from calib_jax.audit.columns import ByClass
from calib_jax.audit.saved import ReadOptions, Saved, both_classes, listed, require_agreement
from calib_jax.errors import InputError
from calib_jax.metrics.rows import SUM_TOLERANCE

_SUMMARIES = {"max", "min", "mean", "sum", "top", "margin", "diff", "true", "pred", "label"}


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
    scores, names = values[form], tuple(options.class_names or by_class)
    if len(by_class) == 1:
        positive = options.positive_class or next(iter(by_class)) or None
        if options.class_names:
            scores = labelling.in_given_order(scores, names, positive)
        else:
            names = labelling.binary_classes(labels, positive, where)
    elif not (options.logit_columns or options.prob_columns):
        _refuse_summaries(cells, by_class, labels)
    if len(names) != scores.shape[1]:
        raise InputError(f"{path} has {scores.shape[1]} classes, but {len(names)} class names.")
    return Saved(
        name=str(path),
        form=form,
        values=scores,
        labels=labelling.indices(labels, names, where),
        predicted=scores.argmax(axis=1),
        class_names=names,
    )


def _top_label(
    path: Path, cells: Cells, prediction: int, confidence: int, options: ReadOptions
) -> Saved:
    both = [_labels(cells, cells.layout.label), _labels(cells, prediction)]
    if not options.class_names:
        true, guessed = (labelling.observed_classes([column]) for column in both)
        shared = {*map(labelling.name_key, true)} & {*map(labelling.name_key, guessed)}
        if not shared and not (true[0].isdigit() and guessed[0].isdigit()):
            raise InputError(
                f"{path} has no class in common between its true labels, {listed(true)}, and its "
                f"predicted ones, {listed(guessed)}. Spell them alike or, if one column holds "
                "numbers, give --class_names in their order."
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


def _refuse_summaries(cells: Cells, by_class: ByClass, labels: np.ndarray) -> None:
    """A column like `logit_max` would otherwise pass for a class."""
    for name, index in by_class.items():
        key = labelling.name_key(name)
        if key in _SUMMARIES and key not in map(labelling.name_key, np.unique(labels)):
            raise InputError(
                f"{cells.where(0, [index])}: this looks like a summary, not a class. List the "
                "class columns with --logit_columns or --prob_columns."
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
