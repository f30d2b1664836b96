"""Metrics over batches and devices, in a state of fixed size."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from calib_jax import _checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, is_traced, namespace, ratio, softmax, widen
from calib_jax.metrics.bins import Bins
from calib_jax.metrics.classwise import class_gaps
from calib_jax.metrics.outcomes import TopLabel, bins_of, confidence_and_correct
from calib_jax.metrics.rows import Rows, as_floats, read
from calib_jax.metrics.scores import brier_of_rows, nll_of_logit_rows, nll_of_rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Streaming:
    """A pytree of sums, exact for up to 2**31 rows however they are split into batches.

    >>> state = Streaming.empty(num_bins=4).update([[0.75, 0.25]], [0])
    >>> float(state.update([[0.875, 0.125]], [1]).compute()["ece"])
    0.5625
    """

    _counts: dict[str, Array]
    _sums: dict[str, Array]
    _lost: dict[str, Array]  # what float32 rounded off each sum
    _threshold: float = dataclasses.field(metadata={"static": True})

    @classmethod
    def empty(
        cls, *, num_bins: int = 15, threshold: float = 0.6, num_classes: int | None = None
    ) -> Self:
        """With `num_classes` it also keeps classwise ECE, and positive-class ECE if that is 2."""
        _checks.num_bins(num_bins)
        _checks.number("threshold", threshold, at_least=0, at_most=1)
        shapes = {"gap": (2, num_bins), "nll": (), "brier": ()}  # all rows, then confident ones
        if num_classes is not None:
            _checks.integer("num_classes", num_classes, at_least=2)
            shapes["class_gaps"] = (num_classes, num_bins)
        counted = {"count": shapes["gap"], "correct": shapes["gap"], "bad_batches": ()}
        counts = {name: np.zeros(shape, np.int32) for name, shape in counted.items()}
        sums = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return cls(counts, sums, dict(sums), threshold)

    def update(
        self,
        probs: Array,
        labels: Array,
        *,
        mask: Array | None = None,
        axis_name: str | None = None,
    ) -> Self:
        """Adds a batch. With an `axis_name`, every device adds all the devices' shares."""
        return self._add("probs", probs, labels, mask, axis_name)

    def update_from_logits(
        self,
        logits: Array,
        labels: Array,
        *,
        mask: Array | None = None,
        axis_name: str | None = None,
    ) -> Self:
        """As `update`, with an NLL that can't underflow."""
        return self._add("logits", logits, labels, mask, axis_name)

    def merge(self, other: Self) -> Self:
        """The state of both states' rows together."""
        if jax.tree.map(np.shape, self) != jax.tree.map(np.shape, other):
            raise InputError("Only states that were made with the same settings can be merged.")
        counts = {name: count + other._counts[name] for name, count in self._counts.items()}
        sums, lost = {}, {}
        for name, first in self._sums.items():
            second = other._sums[name]
            with np.errstate(invalid="ignore"):
                # Knuth's two-sum gives the rounding error exactly.
                sums[name] = first + second
                absorbed = sums[name] - first
                error = (first - (sums[name] - absorbed)) + (second - absorbed)
            lost[name] = self._lost[name] + other._lost[name] + _finite_or_zero(error)
        return type(self)(counts, sums, lost, self._threshold)

    def compute(self) -> dict[str, Array]:
        """The metrics by name. All are NaN if there were no rows, or bad ones under `jit`."""
        state = self if is_traced(*jax.tree.leaves(self)) else jax.device_get(self)
        counts = state._counts
        if counts["count"].ndim != 2:
            raise InputError("This state has a device axis. Take one device's, or merge them.")
        sums = {name: widen(value) + state._lost[name] for name, value in state._sums.items()}
        every, confident = (
            Bins(counts["count"][i], counts["correct"][i], sums["gap"][i]) for i in range(2)
        )
        size = every.count.sum()
        values = {
            "accuracy": every.accuracy(),
            "mean_confidence": every.confidence(),
            "negative_log_likelihood": ratio(sums["nll"], size),
            "brier": ratio(sums["brier"], size),
            "ece": every.ece(),
            "ace": every.ace(),
            "thresholded_ece": confident.ece(),
            "maximum_calibration_error": every.maximum(),
            "debiased_rms_calibration_error": every.debiased_rms(),
        }
        if "class_gaps" in sums:
            by_class = ratio(abs(sums["class_gaps"]).sum(axis=1), size)
            values["classwise_ece"] = by_class.mean()
            if len(by_class) == 2:
                values["positive_class_ece"] = by_class[1]
        where, sound = namespace(size).where, counts["bad_batches"] == 0
        return {"num_examples": size, **{k: where(sound, x, np.nan)[()] for k, x in values.items()}}

    def _add(
        self, kind: str, scores: Array, labels: Array, mask: Array | None, axis_name: str | None
    ) -> Self:
        reduce = _reduce_probs if kind == "probs" else _reduce_logits
        rows = read(reduce, kind, scores, labels, mask, allow_empty=True)
        confidence, correct, nll, brier, labels = rows.values
        xp = namespace(confidence)
        top, num_bins = TopLabel(Rows((confidence, correct), rows.mask, rows.sound)), self._num_bins
        bins = [bins_of(top, num_bins), bins_of(top, num_bins, self._threshold)]
        count, right, gap = (xp.stack(pair) for pair in zip(*bins, strict=True))
        counts = {"count": count, "correct": right, "bad_batches": ~rows.sound}
        sums = {"gap": gap, "nll": nll.sum(), "brier": brier.sum()}
        if "class_gaps" in self._sums:
            probs = xp.asarray(as_floats(scores))
            if probs.shape[1] != len(self._sums["class_gaps"]):
                raise InputError(f"This state was not made with num_classes={probs.shape[1]}.")
            probs = probs if kind == "probs" else softmax(probs)
            sums["class_gaps"] = class_gaps(probs, labels, rows.mask, num_bins)
        counts = {name: xp.asarray(value).astype(np.int32) for name, value in counts.items()}
        if axis_name is not None:
            counts, sums = jax.lax.psum((counts, sums), axis_name)
        rounded = {name: value.astype(np.float32) for name, value in sums.items()}
        with np.errstate(invalid="ignore"):
            lost = {name: _finite_or_zero(value - rounded[name]) for name, value in sums.items()}
        return self.merge(type(self)(counts, rounded, lost, self._threshold))

    @property
    def _num_bins(self) -> int:
        return self._sums["gap"].shape[-1]


def _finite_or_zero(value: Array) -> Array:
    xp: Any = namespace(value)
    return xp.where(xp.isfinite(value), value, 0).astype(jnp.float32)


def _reduce_probs(probs: Array, labels: Array) -> tuple[Array, ...]:
    top = confidence_and_correct(probs, labels)
    return *top, *nll_of_rows(probs, labels), *brier_of_rows(probs, labels), labels


def _reduce_logits(logits: Array, labels: Array) -> tuple[Array, ...]:
    confidence, correct, _, brier, _ = _reduce_probs(softmax(logits), labels)
    return confidence, correct, *nll_of_logit_rows(logits, labels), brier, labels
