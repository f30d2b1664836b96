"""Measures prediction sets."""

from typing import NamedTuple

import numpy as np

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, ratio
from calib_jax.metrics.rows import checked, pick

_LARGEST_SIZE_OF_EACH_STRATUM = (1, 3, 10, 100)


class SetMetrics(NamedTuple):
    """How well prediction sets keep their promise, and what it costs.

    Attributes:
      coverage: the fraction of sets that hold the true class.
      size: the mean number of classes in a set.
      empty: the fraction of sets that are empty.
      coverage_by_class: `[K]` coverages by true class, with NaN for a class that has no rows.
      class_gap: the mean distance of those from the target.
      size_stratified_violation: the largest distance from the target among sets of 0 to 1, 2 to 3,
        4 to 10, 11 to 100, and more classes.
    """

    coverage: float
    size: float
    empty: float
    coverage_by_class: np.ndarray
    class_gap: float
    size_stratified_violation: float


def set_metrics(
    sets: Array, labels: Array, *, coverage: float = 0.9, weights: Array | None = None
) -> SetMetrics:
    """Computes the coverage and the size of prediction sets. It runs in NumPy, not under `jit`.

    Args:
      sets: `[N, K]` booleans, true where a class is in a row's set.
      labels: `[N]` integer classes.
      coverage: the target that the sets were fitted for.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A `SetMetrics`.

    Example:
      >>> set_metrics([[True, True], [True, False]], [1, 1])[:2]
      (0.5, 1.5)
    """
    checks.number("coverage", coverage, above=0, below=1)
    sets, labels = np.asarray(sets), np.asarray(labels)
    if sets.dtype != bool or sets.ndim != 2 or labels.shape != sets.shape[:1]:
        raise InputError(
            "sets must be booleans of shape [rows, classes], with a label for each row. Got "
            f"{sets.dtype} of shape {sets.shape}, and labels of shape {labels.shape}."
        )
    is_unknown = ~np.isin(labels, np.arange(sets.shape[1]))
    problem = f"has a label that is not a whole number from 0 to {sets.shape[1] - 1}"
    rows = checked((labels,), {problem: is_unknown}, None, weights=weights)
    labels, counts, sizes = rows.values[0].astype(int), rows.counts, np.count_nonzero(sets, axis=1)
    is_covered = pick(sets, labels)

    def coverage_by(strata: np.ndarray, size: int = 0) -> np.ndarray:
        return ratio(*(np.bincount(strata, counts * x, size) for x in (is_covered, 1)))

    by_class = coverage_by(labels, sets.shape[1])
    by_size = coverage_by(np.searchsorted(_LARGEST_SIZE_OF_EACH_STRATUM, sizes))
    return SetMetrics(
        coverage=float(rows.mean(is_covered)),
        size=float(rows.mean(sizes)),
        empty=float(rows.mean(sizes == 0)),
        coverage_by_class=by_class,
        class_gap=float(np.nanmean(abs(by_class - coverage))),
        size_stratified_violation=float(np.nanmax(abs(by_size - coverage))),
    )
