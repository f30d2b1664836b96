"""Checks predictions and reduces them to a few numbers a row, where they already lie."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, is_traced, namespace, ratio, widen
from calib_jax.metrics.rounding import SUM_TOLERANCE, unexplained_sums

Faults = dict[str, Array]

_ADVICE = "; if these are logits, apply softmax first"
_BAD_SUM = f"has probabilities that don't sum to 1{_ADVICE}"


@dataclasses.dataclass(frozen=True)
class Rows:
    """Per-row values, 0 where masked. They are NumPy arrays unless traced.

    Attributes:
      values: `[N]` arrays.
      mask: `[N]`, the rows that count.
      sound: false if traced input was bad. Concrete input raises instead.
    """

    values: tuple[Array, ...]
    mask: Array
    sound: Array

    def result(self, value: Array) -> Array:
        """The value, or NaN for bad input."""
        return namespace(value, self.sound).where(self.sound, value, np.nan)[()]

    def mean(self, value: Array) -> Array:
        return self.result(ratio(widen(value).sum(), self.mask.sum()))


def read(
    reduce: Callable[[Array, Array], tuple[Array, ...]],
    kind: str,
    scores: Array,
    labels: Array,
    mask: Array | None,
    allow_empty: bool = False,
) -> Rows:
    """Applies `reduce(scores, labels)` to checked "probs" or "logits"."""
    scores, labels = as_floats(scores), as_array(labels)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise InputError(
            f"{kind} must have shape [rows, classes] with at least 2 classes, got {scores.shape}."
        )
    _require_one_per_row("labels", labels, len(scores))
    if labels.dtype.kind in "OSU":
        raise InputError("labels must be class numbers from 0, not names.")
    if is_traced(labels, mask) or isinstance(scores, jax.Array):
        values, faults = _jitted_reduce(reduce, kind, scores, labels)
    else:
        with np.errstate(all="ignore"):
            values, faults = _reduce(reduce, kind, scores, np.asarray(labels))
    if kind == "probs" and not is_traced(*values, mask) and faults[_BAD_SUM].any():
        faults[_BAD_SUM] = _unexplained_sums(np.asarray(scores), mask)
    return checked(values, faults, mask, allow_empty)


def checked(
    values: tuple[Array, ...], faults: Faults, mask: Array | None, allow_empty: bool = False
) -> Rows:
    """Masks the values. `faults` maps a description to the rows that it is true of."""
    size = len(values[0])
    mask = np.ones(size, bool) if mask is None else as_array(mask).astype(bool)
    _require_one_per_row("mask", mask, size)
    xp: Any = jnp if is_traced(*values, mask) else np
    mask = xp.asarray(mask)
    sound = mask.any() | allow_empty
    if xp is np and not sound:
        raise InputError("There are no rows to score: the input is empty or wholly masked.")
    for description, rows in faults.items():
        bad = xp.asarray(rows) & mask
        if xp is np and bad.any():
            raise InputError(f"Row {bad.argmax()} {description} ({bad.sum()} of {size} rows do).")
        sound &= ~bad.any()
    values = tuple(map(xp.asarray, values))
    if xp is jnp or not mask.all():
        values = tuple(xp.where(mask, value, xp.zeros((), value.dtype)) for value in values)
    return Rows(values, mask, sound)


def as_array(array: Any) -> Array:
    return array if isinstance(array, jax.Array) else np.asarray(array)


def as_floats(array: Any) -> Array:
    array = as_array(array)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else widen(array)


def only_labels(scores: Array, labels: Array) -> tuple[Array]:
    """A `reduce` for when the checks are all that is wanted."""
    return (labels,)


def pick(scores: Array, columns: Array) -> Array:
    """One column of each row."""
    return namespace(scores).take_along_axis(scores, columns[:, None], axis=1)[:, 0]


def _require_one_per_row(name: str, array: Array, size: int) -> None:
    if array.shape != (size,):
        raise InputError(f"{name} must have shape ({size},), one for each row, got {array.shape}.")


def _reduce(
    reduce: Callable[[Array, Array], tuple[Array, ...]], kind: str, scores: Array, labels: Array
) -> tuple[tuple[Array, ...], Faults]:
    xp = namespace(scores)
    last = scores.shape[1] - 1
    known = (labels >= 0) & (labels <= last)
    if jnp.issubdtype(labels.dtype, jnp.floating):
        known &= labels == xp.floor(labels)
    faults = {
        **(_probability_faults(scores) if kind == "probs" else _logit_faults(scores)),
        f"has a label that is not a whole number from 0 to {last}": ~known,
    }
    return reduce(scores, xp.where(known, labels, 0).astype(int, copy=False)), faults


_jitted_reduce = jax.jit(_reduce, static_argnums=(0, 1))


def _probability_faults(probs: Array) -> Faults:
    xp = namespace(probs)
    total = xp.einsum("nk->n", probs.astype(jnp.promote_types(probs.dtype, "float32"), copy=False))
    # NumPy reduces short rows slowly, so look at the rows only if the whole has a fault.
    clean = xp is np and probs.size and probs.min() >= 0
    negative = np.zeros(len(probs), bool) if clean else (probs < 0).any(axis=1)
    return {
        "has NaN among its probabilities": xp.isnan(total),
        f"has a negative probability{_ADVICE}": negative,
        _BAD_SUM: abs(total - 1) > SUM_TOLERANCE + 1e-6,
    }


def _unexplained_sums(probs: np.ndarray, mask: Array | None) -> np.ndarray:
    """Masked rows may hold anything, so they have no say in how the array was rounded."""
    kept = np.ones(len(probs), bool) if mask is None else np.asarray(mask, bool)
    _require_one_per_row("mask", kept, len(probs))
    is_bad = np.zeros(len(probs), bool)
    with np.errstate(all="ignore"):
        is_bad[kept] = unexplained_sums(probs[kept])
    return is_bad


def _logit_faults(logits: Array) -> Faults:
    xp = namespace(logits)
    clean = xp is np and np.isfinite(logits).all()
    bad = np.zeros(len(logits), bool) if clean else ~xp.isfinite(logits.max(axis=1))
    return {"has NaN or +inf among its logits, or only -inf": bad}
