"""Predictions as NumPy arrays, in the form that the confidence intervals and tests use."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from calib_jax.metrics import ranking, rounding
from calib_jax.metrics.arrays import Array, row_blocks, widen
from calib_jax.metrics.outcomes import (
    TopLabel,
    as_top_label,
    counts_of,
    from_confidence,
    ranked_arrays,
    ranked_by,
)
from calib_jax.metrics.rows import as_floats, pick
from calib_jax.metrics.scores import brier_of_rows, nll_of_rows
from calib_jax.metrics.statistics.dependence import Design, cluster_numbers, heaviest_class

_VALUES_IN_A_COLUMN_BLOCK = 2**21


class Probabilities:
    """`[N, K]` probabilities, computed a block at a time.

    The float64 softmax of float16 logits takes four times their memory, so it is never stored.
    """

    def __init__(self, values: np.ndarray, *, are_logits: bool = False):
        self._values, self._are_logits, self.shape = values, are_logits, values.shape
        self._top = values.max(axis=1)
        if are_logits:
            self._totals = self._by_row(lambda rows: self._weights(rows, slice(None)).sum(axis=1))

    def block(self, rows: slice, columns: slice) -> np.ndarray:
        if not self._are_logits:
            return self._values[rows, columns]
        weights = self._weights(rows, columns)
        weights /= self._totals[rows, None]
        return weights

    def column(self, index: int) -> np.ndarray:
        return self.block(slice(None), slice(index, index + 1))[:, 0]

    def column_blocks(self, max_width: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yields blocks of columns, each with the index of its first column."""
        width = max(1, min(max_width, _VALUES_IN_A_COLUMN_BLOCK // self.shape[0]))
        for start in range(0, self.shape[1], width):
            yield start, self.block(slice(None), slice(start, start + width))

    def confidence(self) -> np.ndarray:
        return 1 / self._totals if self._are_logits else self._top

    def sort_keys(self, column: int | None = None) -> np.ndarray:
        """`[N]` keys that order the rows by one class's probability, or by the top one's."""
        keys = ranking.log_odds if self._are_logits else ranking.sort_keys
        return self._by_row(lambda rows: keys(self._values[rows], column))

    @functools.cached_property
    def resolution(self) -> float:
        return 0.0 if self._are_logits else rounding.resolution(self._values)

    def nll(self, labels: np.ndarray) -> np.ndarray:
        """Computes each row's NLL. From logits, it is exact even if the probability underflows."""
        if self._are_logits:
            return np.log(self._totals) - (widen(pick(self._values, labels)) - self._top)
        with np.errstate(divide="ignore"):
            return nll_of_rows(self._values, labels)[0]

    def brier(self, labels: np.ndarray) -> np.ndarray:
        return self._by_row(
            lambda rows: brier_of_rows(self.block(rows, slice(None)), labels[rows])[0]
        )

    def _weights(self, rows: slice, columns: slice) -> np.ndarray:
        shifted = widen(self._values[rows, columns]) - widen(self._top[rows, None])
        return np.exp(shifted, out=shifted)

    def _by_row(self, reduce: Callable[[slice], np.ndarray]) -> np.ndarray:
        return np.concatenate([reduce(rows) for rows in row_blocks(self._values)])


class Sample(NamedTuple):
    """Validated predictions, without their masked rows.

    Attributes:
      top: each row's confidence and correctness.
      probs: every class's probability, if known.
      labels: `[N]` integer classes, if known.
      positive: the index of the positive class, if there are two classes.
      clusters: `[N]` numbers from 0. Rows with the same number may depend on each other.
      class_weight: as in `Design`, if these rows are one part of a larger sample.
      rounding_step: the step that the scores were rounded to, if they have been changed since.
    """

    top: TopLabel
    probs: Probabilities | None = None
    labels: np.ndarray | None = None
    positive: int = 1
    clusters: np.ndarray | None = None
    class_weight: float = 0.0
    rounding_step: float = 0.0

    @property
    def design(self) -> Design:
        weights = widen(counts_of(self.top))
        if self.top.weights is None or self.labels is None:
            return Design(weights, self.clusters)
        heaviest = max(self.class_weight, heaviest_class(self.labels, weights))
        return Design(weights, self.clusters, heaviest)

    @property
    def resolution(self) -> float:
        """The step that the probabilities were rounded to, or 0."""
        own = self.probs.resolution if self.probs else rounding.resolution(self.top.confidence)
        return self.rounding_step or own

    def ranked_top(self) -> TopLabel:
        """`top`, ranked by the logits if they are known."""
        if self.probs is None:
            return self.top
        return ranked_by(self.top, functools.cache(self.probs.sort_keys))

    def positive_class(self) -> TopLabel | None:
        """With two classes: the positive one's probability, and whether it is the label."""
        if self.probs is None or self.probs.shape[1] != 2:
            return None
        probability = np.minimum(self.probs.column(self.positive), 1)
        top = from_confidence(probability, self.labels == self.positive, weights=self.top.weights)
        sort_keys = functools.partial(self.probs.sort_keys, self.positive)
        return ranked_by(top, functools.cache(sort_keys))


def make_sample(
    probs: Array | TopLabel, labels: Array, mask: Array, weights: Array, clusters: Array
) -> Sample:
    """Validates a public function's arguments, and drops the masked rows."""
    whole = as_top_label(probs, labels, mask, weights)
    kept = slice(None) if whole.mask.all() else whole.mask
    weights = None if whole.weights is None else whole.weights[kept]
    top = from_confidence(whole.confidence[kept], whole.correct[kept], weights=weights)
    top = ranked_by(top, lambda: ranked_arrays(whole)[0][kept])
    clusters = cluster_numbers(clusters, whole.mask)
    if isinstance(probs, TopLabel):
        return Sample(top, clusters=clusters)
    every_class = Probabilities(np.asarray(as_floats(probs))[kept])
    return Sample(top, every_class, np.asarray(labels)[kept].astype(int), clusters=clusters)
