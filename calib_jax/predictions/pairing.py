"""Pairs the rows of several models' predictions on the same examples."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.calibrators import origin
from calib_jax.errors import InputError
from calib_jax.metrics.rounding import SUM_TOLERANCE, resolution
from calib_jax.predictions.record import Predictions

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}(\.0+)?")
_LEAST_CORRELATION = 0.25  # of two models' scores on the same examples; it is usually above 0.5


class Ids(NamedTuple):
    """A column that says which example each row is."""

    column: str
    keys: np.ndarray

    @classmethod
    def of(cls, column: str, values: np.ndarray) -> "Ids":
        """Spells each ID one way: as an integer if all are, and otherwise as text."""
        if values.dtype.kind in "iu":
            return cls(column, values)
        texts = list(map(str, values.tolist()))
        if all(map(_WHOLE_NUMBER.fullmatch, texts)):
            numbers = np.array([int(text.partition(".")[0]) for text in texts])
            if len(np.unique(numbers)) == len(set(texts)):  # unless both 7 and 007 occur
                return cls(column, numbers)
        paths = (unicodedata.normalize("NFC", text).replace("\\", "/") for text in texts)
        return cls(column, np.array([path.removeprefix("./") for path in paths], object))

    @property
    def are_numbers(self) -> bool:
        return self.keys.dtype != object

    @property
    def are_row_numbers(self) -> bool:
        first = self.keys[0]
        return first in (0, 1) and np.array_equal(self.keys, first + np.arange(len(self.keys)))

    def rows_in(self, other: "Ids") -> np.ndarray:
        """For each of these IDs, its row among `other`, whose IDs are distinct, or else -1."""
        import pandas as pd

        wanted, available = self.keys, other.keys
        if self.are_numbers != other.are_numbers:
            wanted, available = wanted.astype(str), available.astype(str)
        if not (index := pd.Index(available)).is_unique:
            raise InputError(
                f"Two rows spell {index[index.duplicated()][0]!r} differently in {other.column!r}. "
                "Keep one, or name another column with `id_column`."
            )
        rows = index.get_indexer(wanted)
        if rows.max() < 0 and not (self.are_numbers or other.are_numbers):
            # One file may give whole paths, and the other only their last parts.
            depth = 1 + min(key.count("/") for key in itertools.chain(wanted, available))
            ends = [
                pd.Index(["/".join(key.split("/")[-depth:]) for key in keys])
                for keys in (wanted, available)
            ]
            if ends[1].is_unique and ends[0].nunique() == len(set(wanted)):
                rows = ends[1].get_indexer(ends[0])
                pairs = zip(wanted, available[rows], strict=True)
                return np.where([a.endswith(b) or b.endswith(a) for a, b in pairs], rows, -1)
        return rows


def ids_of(predictions: Predictions) -> list[Ids]:
    return [Ids.of(name, predictions.columns[name]) for name in predictions.id_columns]


def comparable(first: Sequence[Ids], second: Sequence[Ids]) -> tuple[Ids, Ids] | None:
    """The best column of each file that can hold the same IDs: text with text, or else numbers."""
    pairs = [(a, b) for a in first for b in second if a.are_numbers == b.are_numbers]
    pairs += [(a, b) for a in first for b in second if a.column == b.column]
    pairs.sort(key=lambda pair: (pair[0].are_numbers, pair[0].column != pair[1].column))
    return pairs[0] if pairs else None


def aligned(first: Predictions, other: Predictions) -> Predictions:
    """Returns `other` with its rows and its classes in the order of `first`."""
    if first.form != "confidence":
        other = other.in_class_order(first.class_names, first.name)
    both = f"{first.name} and {other.name} must hold the same examples, but"
    for name in ("fingerprint", "full_fingerprint"):
        if len({getattr(x, name) for x in (first, other)} - {None}) > 1:
            raise InputError(f"{both} their data's fingerprints differ.")
    ids = comparable(ids_of(first), ids_of(other))
    if ids is None or _is_a_run_beside_row_numbers(first, other, ids):
        _require_same_order(first, other)
        return other
    rows = ids[0].rows_in(ids[1])
    if rows.min() < 0 or len(rows) != len(other.labels):
        raise InputError(
            f"{both} their IDs differ.{_unmatched(first, ids[0], rows < 0)}"
            f"{_unmatched(other, ids[1], ~np.isin(np.arange(len(other.labels)), rows))} Give "
            "predictions on the same examples, name another column with `id_column`, or pair the "
            "rows in their order with `id_column='none'`."
        )
    other = other.take(rows)
    if (differs := labels_differ(first, other)).any():
        raise InputError(
            f"{both} their labels differ, first at {ids[0].column} "
            f"{str(ids[0].keys[differs.argmax()])!r}."
        )
    if all(x.are_row_numbers for x in ids) and _seem_shuffled_within_classes(first, other):
        return other.with_warning(
            f"{first.name} and {other.name} are paired by {ids[0].column!r}, which only counts "
            "their rows. They are sorted by class, and within each class their scores are "
            "unrelated, so check that they hold the examples in the same order."
        )
    return other


def ensemble(members: Sequence[Predictions]) -> Predictions:
    """The mean of the members' probabilities."""
    first, *others = members
    if not others:
        return first
    members = [first, *(aligned(first, other) for other in others)]
    total = sum((x.probs() for x in members[1:]), first.probs().astype(float))
    probs = total / len(members)
    totals = probs.sum(axis=1, keepdims=True)
    if abs(totals - 1).max() > SUM_TOLERANCE:  # the members were rounded coarsely
        probs /= totals
    name = f"the ensemble of {', '.join(member.name for member in members)}"
    reading = first.reading._replace(
        remarks=tuple(dict.fromkeys(x for member in members for x in member.reading.remarks)),
        warnings=tuple(x for member in members for x in member.reading.warnings),
    )
    return first.replace(
        name=name,
        form="probs",
        values=probs,
        predicted=probs.argmax(axis=1),
        familiarity=None,
        origin=origin.of_ensemble([member.origin for member in members]),
        reading=reading,
    )


def rounded_alike(a: Predictions, b: Predictions) -> tuple[Predictions, Predictions]:
    """If one file's probabilities were rounded, rounds the other's too, to keep them alike."""
    steps = [0.0 if x.form == "logits" else resolution(x.values) for x in (a, b)]
    if steps[0] == steps[1]:
        return a, b
    (coarse, fine), step = (a, b) if steps[0] > steps[1] else (b, a), max(steps)
    values = fine.values if fine.form == "confidence" else fine.probs()
    if coarse.values.dtype.itemsize <= 2:
        values = values.astype(coarse.values.dtype)
    else:
        is_top = values == values.max(axis=-1, keepdims=True)  # no row may become all zeros
        values = np.maximum(np.round(values / step), is_top) * step
    fine = fine.replace(form=fine.form.replace("logits", "probs"), values=values)
    if fine.form == "probs":  # a new tie goes to the first class, as in the other file
        fine = fine.replace(predicted=values.argmax(axis=1))
    return (coarse, fine) if coarse is a else (fine, coarse)


def labels_differ(a: Predictions, b: Predictions) -> np.ndarray:
    """For each pair of rows, whether the two give different true classes."""
    if not (a.has_classes and b.has_classes):
        return np.zeros(len(a.labels), bool)
    return np.array(a.class_names, object)[a.labels] != np.array(b.class_names, object)[b.labels]


def score_correlation(a: Predictions, b: Predictions) -> float:
    """How alike paired rows are in difficulty: a rank correlation within each class, or NaN."""
    from scipy.stats import rankdata

    def ranks(predictions: Predictions) -> np.ndarray:
        top = predictions.sample.top
        values = rankdata(np.where(top.correct, top.confidence, -top.confidence))
        means = np.bincount(a.labels, values) / np.maximum(np.bincount(a.labels), 1)
        return values - means[a.labels]

    first, second = ranks(a), ranks(b)
    scale = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / scale) if scale else np.nan


def _is_a_run_beside_row_numbers(a: Predictions, b: Predictions, ids: tuple[Ids, Ids]) -> bool:
    """A run's IDs are rows of the whole data set, so a count of its test rows isn't comparable."""
    return any(
        run.fingerprint and not file.fingerprint and own.are_row_numbers
        for run, file, own in ((a, b, ids[1]), (b, a, ids[0]))
    )


def _unmatched(predictions: Predictions, ids: Ids, is_unmatched: np.ndarray) -> str:
    if not is_unmatched.any():
        return ""
    examples = listed(list(map(str, ids.keys[is_unmatched])), limit=3)
    return f" Only {predictions.name} has {examples} in {ids.column!r}."


def _require_same_order(a: Predictions, b: Predictions) -> None:
    """Without IDs, rows are paired by position, unless something shows that to be wrong."""
    size, reason = len(a.labels), None
    unusable = (a.columns.keys() & b.columns.keys()) - (set(a.id_columns) & set(b.id_columns))
    if size != len(b.labels):
        reason = f"they have {size:,} and {len(b.labels):,} rows"
    elif (differs := labels_differ(a, b)).any():
        reason = f"their labels differ, first at example {differs.argmax() + 1}"
    elif differing := [name for name in sorted(unusable) if _columns_differ(a, b, name)]:
        reason = f"their column {differing[0]!r} differs, and has empty or repeated values"
    elif _seem_shuffled_within_classes(a, b):
        reason = "they are sorted by class, and within each class their scores are unrelated"
    if reason:
        raise InputError(
            f"{a.name} and {b.name} share no column of IDs, so they must hold the same examples in "
            f"the same order, but {reason}. Give both a column such as 'id' or 'path' that tells "
            "every row from the others."
        )


def _columns_differ(a: Predictions, b: Predictions, name: str) -> bool:
    first, second = (Ids.of(name, x.columns[name]).keys for x in (a, b))
    return not np.array_equal(first, second)


def _seem_shuffled_within_classes(a: Predictions, b: Predictions) -> bool:
    """In files that are sorted by class, equal labels say nothing about the rest of the order."""
    if a.fingerprint and b.fingerprint:
        return False
    if not 0 < np.count_nonzero(np.diff(a.labels)) < len(np.unique(a.labels)):
        return False
    return score_correlation(a, b) + 2 / np.sqrt(len(a.labels)) < _LEAST_CORRELATION
