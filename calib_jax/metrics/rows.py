"""Validates predictions and reduces each row to a few numbers, on the device that holds them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import (
    Array,
    is_floating,
    is_jax_array,
    is_traced,
    jitted,
    namespace,
    ratio,
    widen,
)
from calib_jax.metrics.rounding import SUM_TOLERANCE, unexplained_sums

Problems = dict[str, Array]  # maps a problem's description to `[N]` booleans: the rows that have it

_SOFTMAX_HINT = "; if these are logits, apply softmax first"
_BAD_SUM = f"has probabilities that don't sum to 1{_SOFTMAX_HINT}"


@dataclasses.dataclass(frozen=True)
class Rows:
    """Per-row values, 0 where masked. They are NumPy arrays unless traced.

    Attributes:
      values: `[N]` arrays.
      mask: `[N]` booleans, true for the rows to include.
      valid: false if traced input was invalid. Invalid concrete input raises an error instead.
      weights: how many rows each stands for, as `as_counts` gives it, or None if each is one.
    """

    values: tuple[Array, ...]
    mask: Array
    valid: Array
    weights: Array | None = None

    @property
    def counts(self) -> Array:
        """How often each row counts: its weight, or else the mask."""
        return self.mask if self.weights is None else self.weights

    def result(self, value: Array) -> Array:
        """Returns the value, or NaN if the input was invalid."""
        return namespace(value, self.valid).where(self.valid, value, np.nan)[()]

    def mean(self, value: Array) -> Array:
        total = widen(value) if self.weights is None else widen(value) * self.weights
        return self.result(ratio(total.sum(), self.counts.sum()))


def read(
    reduce: Callable[[Array, Array], tuple[Array, ...]],
    kind: str,
    scores: Array,
    labels: Array,
    mask: Array | None,
    allow_empty: bool = False,
    weights: Array | None = None,
) -> Rows:
    """Validates the input and applies `reduce(scores, labels)`. `kind` is "probs" or "logits"."""
    scores, labels = as_floats(scores), as_array(labels)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise InputError(
            f"{kind} must have shape [rows, classes] with at least 2 classes, got {scores.shape}."
        )
    _require_one_per_row("labels", labels, len(scores))
    if labels.dtype.kind in "OSU":
        raise InputError("labels must be class numbers from 0, not names.")
    if is_traced(labels, mask, weights) or is_jax_array(scores):
        values, problems = jitted(_reduce, static_argnums=(0, 1))(reduce, kind, scores, labels)
    else:
        with np.errstate(all="ignore"):
            values, problems = _reduce(reduce, kind, scores, np.asarray(labels))
    if kind == "probs" and not is_traced(*values, mask, weights) and problems[_BAD_SUM].any():
        # Rounding may explain the sums. Masked rows may hold anything, so they are left out.
        kept = np.ones(len(scores), bool) if mask is None else np.asarray(mask, bool)
        _require_one_per_row("mask", kept, len(scores))
        problems[_BAD_SUM] = np.zeros(len(scores), bool)
        with np.errstate(all="ignore"):
            problems[_BAD_SUM][kept] = unexplained_sums(np.asarray(scores)[kept])
    return checked(values, problems, mask, allow_empty, weights)


def checked(
    values: tuple[Array, ...],
    problems: Problems,
    mask: Array | None,
    allow_empty: bool = False,
    weights: Array | None = None,
) -> Rows:
    """Zeroes the masked rows. A problem in any other row raises, or under `jit` clears `valid`."""
    size = len(values[0])
    mask = np.ones(size, bool) if mask is None else as_array(mask).astype(bool)
    _require_one_per_row("mask", mask, size)
    xp = namespace(*filter(is_traced, (*values, mask, weights)))  # NumPy, unless under `jit`
    mask = xp.asarray(mask)
    if weights is not None:
        if as_array(weights).dtype.kind in "SU":
            raise InputError("weights must be numbers, not text.")
        weights = widen(xp.asarray(weights))
        _require_one_per_row("weights", weights, size)
        is_bad = ~(xp.isfinite(weights) & (weights >= 0))
        problems = {"has a negative, infinite or NaN weight": is_bad, **problems}
        mask = mask & (weights != 0)
    valid = mask.any() | allow_empty
    if xp is np and not valid:
        raise InputError(
            "There are no rows to score: the input is empty, or every row is masked or has a "
            "weight of 0."
        )
    for description, rows in problems.items():
        bad = xp.asarray(rows) & mask
        if xp is np and bad.any():
            raise InputError(f"Row {bad.argmax()} {description} ({bad.sum()} of {size} rows do).")
        valid &= ~bad.any()
    values = tuple(map(xp.asarray, values))
    if xp is not np or not mask.all():
        values = tuple(xp.where(mask, value, xp.zeros((), value.dtype)) for value in values)
    counts = None if weights is None else as_counts(xp.where(mask, weights, 0))
    return Rows(values, mask, valid, counts)


def as_counts(weights: Array) -> Array:
    """Keeps whole numbers, and scales other weights to sum to the effective number of rows.

    Most results don't depend on the weights' scale. Those that count rows, such as a bias
    correction or a penalty, need one that means something.
    """
    xp = namespace(weights)
    relative = ratio(weights, weights.max(), empty=0)
    scaled = relative * ratio(relative.sum(), (relative**2).sum(), empty=0)
    return xp.where((weights == xp.floor(weights)).all(), weights, scaled)


def checked_probabilities(probs: Array) -> np.ndarray:
    """Validates `[N, K]` probabilities that have no labels. There may be no rows."""
    probs = np.asarray(as_floats(probs))
    read(only_labels, "probs", probs, np.zeros(probs.shape[:1], int), None, allow_empty=True)
    return probs


def as_array(array: Any) -> Array:
    return array if is_jax_array(array) else np.asarray(array)


def as_floats(array: Any) -> Array:
    array = as_array(array)
    return array if is_floating(array) else widen(array)


def only_labels(scores: Array, labels: Array) -> tuple[Array]:
    """A `reduce` function for `read` that returns just the validated labels."""
    return (labels,)


def pick(scores: Array, columns: Array) -> Array:
    """Returns `scores[i, columns[i]]` for each row i."""
    return namespace(scores).take_along_axis(scores, columns[:, None], axis=1)[:, 0]


def _require_one_per_row(name: str, array: Array, size: int) -> None:
    if array.shape != (size,):
        raise InputError(f"{name} must have shape ({size},), one for each row, got {array.shape}.")


def _reduce(
    reduce: Callable[[Array, Array], tuple[Array, ...]], kind: str, scores: Array, labels: Array
) -> tuple[tuple[Array, ...], Problems]:
    xp = namespace(scores)
    last = scores.shape[1] - 1
    is_valid_label = (labels >= 0) & (labels <= last)
    if is_floating(labels):
        is_valid_label &= labels == xp.floor(labels)
    problems = {
        **(_probability_problems(scores) if kind == "probs" else _logit_problems(scores)),
        f"has a label that is not a whole number from 0 to {last}": ~is_valid_label,
    }
    return reduce(scores, xp.where(is_valid_label, labels, 0).astype(int, copy=False)), problems


def _probability_problems(probs: Array) -> Problems:
    xp = namespace(probs)
    total = xp.einsum("nk->n", probs.astype(xp.promote_types(probs.dtype, "float32"), copy=False))
    # NumPy reduces short rows slowly, so look at the rows only if some value is negative.
    all_valid = xp is np and probs.size and probs.min() >= 0
    negative = np.zeros(len(probs), bool) if all_valid else (probs < 0).any(axis=1)
    return {
        "has NaN among its probabilities": xp.isnan(total),
        f"has a negative probability{_SOFTMAX_HINT}": negative,
        _BAD_SUM: abs(total - 1) > SUM_TOLERANCE + 1e-6,
    }


def _logit_problems(logits: Array) -> Problems:
    xp = namespace(logits)
    all_valid = xp is np and np.isfinite(logits).all()
    bad = np.zeros(len(logits), bool) if all_valid else ~xp.isfinite(logits.max(axis=1))
    return {"has NaN or +inf among its logits, or only -inf": bad}
