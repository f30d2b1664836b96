"""Finds, reads and checks a table's logits, probabilities and confidences."""

from collections.abc import Collection, Sequence

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics import rounding
from calib_jax.metrics.arrays import row_blocks, softmax
from calib_jax.metrics.rounding import SUM_TOLERANCE
from calib_jax.predictions.readers import class_columns, column_names, label_columns
from calib_jax.predictions.readers.class_columns import KEYWORDS, PREFIXES, ByClass
from calib_jax.predictions.readers.column_names import without
from calib_jax.predictions.readers.labels import ONE_TAG, Labels
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.headers import matching
from calib_jax.predictions.tables.named_columns import Table

_NAMES = {
    "logits": ("logits", "logit"),
    "probs": (
        "probs",
        "prob probability probabilities proba p yprob yproba predprob score yscore",
        "probas yprobs predprobs predproba ypredproba",
    ),
}
# These don't say whether they are logits or probabilities. One number a row is a probability.
_UNSPECIFIED = ("score scores yscore output outputs", *column_names.PREDICTION)


def find_for_every_class(
    header: Sequence[str], kind: str | None, wide: Collection[int]
) -> dict[str, ByClass]:
    """A column of lists, or a column for each class. A vague name is taken only with `kind`."""
    lists = [name if index in wide else "" for index, name in enumerate(header)]
    clear = without(lists, matching(lists, (" ".join(_UNSPECIFIED),)))
    scores = {}
    for form in [kind] if kind else KEYWORDS:
        if (column := column_names.find(clear, _NAMES[form], None, KEYWORDS[form])) is not None:
            scores[form] = {"": column}
        elif len(by_class := class_columns.with_prefix(without(header, wide), PREFIXES[form])) > 1:
            scores[form] = by_class
    if kind and not scores:
        named = matching(clear, (" ".join([*_NAMES["logits"], *_NAMES["probs"]]),))
        others = [index for index in wide if lists[index] and index not in named]
        candidates = matching(lists, _UNSPECIFIED) or others
        if (column := column_names.at_most_one(header, candidates, KEYWORDS[kind])) is not None:
            scores[kind] = {"": column}
    return scores


def find_for_one_class(
    header: Sequence[str], kind: str | None, *, must_be_unique: bool
) -> dict[str, ByClass]:
    """A column with one number in each row, such as `prob` or `prob_ill`."""
    scores = {}
    for form in [kind] if kind else KEYWORDS:
        names = (*_NAMES[form], _UNSPECIFIED[0]) if kind else _NAMES[form]
        if by_class := class_columns.with_prefix(header, PREFIXES[form]):
            scores[form] = by_class
        elif matches := matching(header, names):
            if must_be_unique:
                column_names.at_most_one(header, matches, KEYWORDS[form])
            scores[form] = {"": matches[0]}
    return scores


def read_top_label(table: Table, prediction: int, confidence: int) -> tuple[Labels, np.ndarray]:
    predicted = label_columns.read_labels(table, [prediction])
    values = probabilities(table, confidence)
    if values.ndim > 1 or predicted.codes.shape != values.shape:
        raise InputError(f"{table.path} must have one predicted label and confidence a row.")
    return predicted, np.maximum(values, 0)


def read_scores(table: Table, form: str, indices: Sequence[int]) -> np.ndarray:
    """`[N, K]`, or `[N]` if there is one score a row. Each value is checked, but not the sums."""
    parts = [_logits(table, i) if form == "logits" else probabilities(table, i) for i in indices]
    if len(parts) > 1 and any(part.shape != parts[0].shape[:1] for part in parts):
        raise InputError(
            f"{table.path}, {table.named(indices)}: each must hold one number for every row. To "
            "choose a list of all classes' scores, name it alone."
        )
    values = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
    limits.require_within(table.path, "classes", values[0].size, table.limit_factor)
    return values


def of_every_class(
    table: Table, form: str, indices: Sequence[int], values: np.ndarray, warnings: list[str]
) -> np.ndarray:
    """Returns validated `[N, K]` scores. A single score belongs to the second of two classes."""
    name = f"{table.path}, {table.named(indices)}"
    if form == "probs" and (values.min() < 0 or (values.ndim == 1 and values.max() > 1)):
        count = np.count_nonzero((values < 0) | (values > 1))
        warnings.append(
            f"{name}: {count:,} of the values lay just outside [0, 1] and were clipped."
        )
        values = np.clip(values, 0, 1)
    if form == "logits" and _look_like_probabilities(values):
        warnings.append(
            f"{name}: these are read as logits, but they lie in [0, 1]"
            f"{' and the rows sum to 1' if values.ndim == 2 else ''}. If they are probabilities, "
            "name them with `prob_columns`."
        )
    if values.ndim == 1:
        # Rounded, so that 1 - 0.18 is the 0.82 that a file with both columns would hold.
        first = np.zeros_like(values) if form == "logits" else 1 - values
        return np.stack([first.round(15) if first.dtype == float else first, values], axis=1)
    if form == "logits" and (is_impossible := np.isinf(values.max(axis=1))).any():
        raise InputError(f"{table.where(is_impossible.argmax(), indices)}: every logit is -inf.")
    if form == "probs" and (is_bad := rounding.unexplained_sums(values)).any():
        total = values[is_bad.argmax()].sum(dtype=float)
        raise InputError(
            f"{table.where(is_bad.argmax(), indices)}: the probabilities sum to "
            f"{total:.4g}, further from 1 than rounding explains. Is a class missing? Or are these "
            f"a multi-label model's, with one for each tag? {ONE_TAG}"
        )
    return values


def probabilities(table: Table, index: int) -> np.ndarray:
    values = table.numbers(index, "probs")
    if values.min() < -SUM_TOLERANCE or values.max() > 1 + SUM_TOLERANCE:
        table.refuse(
            (values < -SUM_TOLERANCE) | (values > 1 + SUM_TOLERANCE),
            index,
            "{} is not a probability from 0 to 1. Percentages need a % in the cell or in the "
            "header, and logits need `logit_columns`",
        )
    return values


def require_agreement(table: Table, scores: dict[str, ByClass], logits: np.ndarray) -> None:
    """If the table has probabilities beside its logits, they must say the same."""
    if len(scores) < 2:
        return
    by_class = scores["probs"]
    order = scores["logits"] if by_class.keys() == scores["logits"].keys() else by_class
    indices = [by_class[name] for name in order]
    probs = of_every_class(table, "probs", indices, read_scores(table, "probs", indices), [])
    tolerance = max(SUM_TOLERANCE, rounding.rounding_step(probs))
    if logits.shape != probs.shape or not all(
        np.allclose(softmax(logits[rows]), probs[rows], 0, tolerance) for rows in row_blocks(probs)
    ):
        raise InputError(
            f"{table.path} has both logits and probabilities, and they disagree. Choose one with "
            "`kind`."
        )


def _logits(table: Table, index: int) -> np.ndarray:
    values = table.numbers(index, "logits")
    if values.max() == np.inf:
        table.refuse(values == np.inf, index, "a logit can't be infinite")
    return values


def _look_like_probabilities(logits: np.ndarray) -> bool:
    if logits.ndim == 2:
        return rounding.look_like_probabilities(logits)
    return len(logits) >= 20 and 0 <= logits.min() < logits.max() <= 1
