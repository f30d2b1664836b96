"""Divides one file into folds, so that a gate can score every row with a fit that never saw it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calib_jax.audit import held_out_rows
from calib_jax.predictions.record import Predictions

_ROWS_IN_ALL_ROUNDS = 100_000  # the more rows there are, the less it matters how they are divided
_MIN_ROUNDS, _MAX_ROUNDS = 3, 10
_MAX_FOLDS = 10


class Fold(NamedTuple):
    """The rows to fit on, and the other rows to score."""

    fitted: np.ndarray
    scored: np.ndarray


def standard_order(*models: Predictions) -> np.ndarray:
    """An order of the rows that doesn't depend on their order in the file."""
    first, tops = models[0], [x.sample.top for x in models]
    ties = [x.codes for x in (first.clusters, first.groups) if x]
    scores = np.sum([(x.confidence, x.correct) for x in tops], axis=0, dtype=float)
    return np.lexsort([*ties, first.counts, *scores, first.labels])


def seeds(predictions: Predictions) -> range:
    """One for each round of folds. They are fixed, so that no seed can be picked to pass a gate."""
    return range(np.clip(_ROWS_IN_ALL_ROUNDS // len(predictions.labels), _MIN_ROUNDS, _MAX_ROUNDS))


def divide(predictions: Predictions, fraction: float, seed: int) -> Iterator[Fold]:
    """Each row is scored in one fold, whose fit gets `fraction` of the rows, and at most 90%.

    The classes are in proportion, and a cluster stays in one piece.
    """
    count = min(math.ceil(1 / (1 - fraction) - 1e-6), _MAX_FOLDS)
    position = held_out_rows.positions(predictions, seed) / len(predictions.labels)
    fold = np.minimum((position * count).astype(int), count - 1)
    for index in np.unique(fold):
        is_fitted = ((position - (index + 1) / count) % 1 < fraction) & (fold != index)
        yield Fold(np.flatnonzero(is_fitted), np.flatnonzero(fold == index))


def in_order(parts: Sequence[np.ndarray], folds: Sequence[Fold]) -> np.ndarray:
    """Joins the values of each fold's scored rows."""
    return np.concatenate(parts)[np.argsort(np.concatenate([x.scored for x in folds]))]


def pooled(raw: Predictions, parts: Sequence[Predictions], folds: Sequence[Fold]) -> Predictions:
    """All the rows, each with the calibrated scores that its fold gave it."""
    if len({part.form for part in parts}) > 1:  # the folds chose different kinds of calibrator
        parts = [part.replace(form="probs", values=part.probs()) for part in parts]
    return raw.replace(
        form=parts[0].form,
        values=in_order([x.values for x in parts], folds),
        predicted=in_order([x.predicted for x in parts], folds),
    )
