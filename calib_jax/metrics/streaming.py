"""Accumulates metrics over batches and devices, in a state of fixed size."""

from typing import NamedTuple, Self

import numpy as np

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, is_traced, namespace, psum, ratio, softmax, widen
from calib_jax.metrics.bins import Bins
from calib_jax.metrics.classwise import class_gaps
from calib_jax.metrics.outcomes import TopLabel, bins_of, confidence_and_correct
from calib_jax.metrics.rows import Rows, as_floats, read
from calib_jax.metrics.scores import brier_of_rows, nll_of_logit_rows, nll_of_rows


# JAX takes any named tuple for a pytree, so this works even if JAX is imported later.
class Streaming(NamedTuple):
    """Accumulates metrics batch by batch. It is an immutable pytree of sums, so it works in `jit`.

    The results are exact for up to 2**31 rows, however the rows are split into batches. Read them
    with `compute`, because the fields may change.

    Example:
      >>> state = Streaming.empty(num_bins=4).update([[0.75, 0.25]], [0])
      >>> float(state.update([[0.875, 0.125]], [1]).compute()["ece"])
      0.5625
    """

    counts: dict[str, Array]
    sums: dict[str, Array]
    rounding_errors: dict[str, Array]  # the part of each sum that float32 rounded away
    threshold_key: dict[float, None]  # as a dict's key, the threshold is static under `jit`

    @classmethod
    def empty(
        cls, *, num_bins: int = 15, threshold: float = 0.6, num_classes: int | None = None
    ) -> Self:
        """Creates a state that has seen no rows.

        Args:
          num_bins: the number of equal-width bins.
          threshold: the confidence threshold of `thresholded_ece`.
          num_classes: the number of classes, K. If given, the state also tracks the classwise ECE
            and, for two classes, the positive class's ECE.

        Returns:
          The empty state.
        """
        checks.num_bins(num_bins)
        checks.number("threshold", threshold, at_least=0, at_most=1)
        # The binned sums have two rows: one for all examples, and one for the confident ones.
        shapes = {"gap": (2, num_bins), "nll": (), "brier": ()}
        if num_classes is not None:
            checks.integer("num_classes", num_classes, at_least=2)
            shapes["class_gaps"] = (num_classes, num_bins)
        counted = {"count": shapes["gap"], "correct": shapes["gap"], "bad_batches": ()}
        counts = {name: np.zeros(shape, np.int32) for name, shape in counted.items()}
        sums = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return cls(counts, sums, dict(sums), {threshold: None})

    def update(
        self,
        probs: Array,
        labels: Array,
        *,
        mask: Array | None = None,
        axis_name: str | None = None,
    ) -> Self:
        """Adds a batch of probabilities.

        Args:
          probs: `[B, K]` probabilities.
          labels: `[B]` integer classes.
          mask: optional `[B]` booleans. Rows where it is false, such as padding, are ignored.
          axis_name: the name of the axis over devices, under `pmap` or `shard_map`. Every device
            then adds the shards of all devices.

        Returns:
          The new state. The original is unchanged.
        """
        return self._add("probs", probs, labels, mask, axis_name)

    def update_from_logits(
        self,
        logits: Array,
        labels: Array,
        *,
        mask: Array | None = None,
        axis_name: str | None = None,
    ) -> Self:
        """Adds a batch of logits. The NLL is computed in log space, so it can't underflow.

        Args:
          logits: `[B, K]` logits.
          labels: `[B]` integer classes.
          mask: optional `[B]` booleans. Rows where it is false, such as padding, are ignored.
          axis_name: the name of the axis over devices, under `pmap` or `shard_map`. Every device
            then adds the shards of all devices.

        Returns:
          The new state. The original is unchanged.
        """
        return self._add("logits", logits, labels, mask, axis_name)

    def merge(self, other: Self) -> Self:
        """Combines two states.

        Args:
          other: a state that was created with the same settings.

        Returns:
          A state that has seen the rows of both.
        """
        if not isinstance(other, Streaming) or self._settings() != other._settings():
            raise InputError("Only states that were made with the same settings can be merged.")
        counts = {name: count + other.counts[name] for name, count in self.counts.items()}
        sums, rounding_errors = {}, {}
        for name, first in self.sums.items():
            second = other.sums[name]
            with np.errstate(invalid="ignore"):
                # Knuth's two-sum gives the rounding error exactly.
                sums[name] = first + second
                absorbed = sums[name] - first
                error = (first - (sums[name] - absorbed)) + (second - absorbed)
            rounding_errors[name] = (
                self.rounding_errors[name] + other.rounding_errors[name] + _finite_or_zero(error)
            )
        return self._replace(counts=counts, sums=sums, rounding_errors=rounding_errors)

    def compute(self) -> dict[str, Array]:
        """Computes the metrics of all the rows so far.

        Returns:
          A dict of scalars by name, including "num_examples". The metrics are all NaN if there were
          no rows, or if an invalid batch was added under `jit`.
        """
        parts = [self.counts, self.sums, self.rounding_errors]
        if not any(is_traced(*part.values()) for part in parts):
            parts = [{name: np.asarray(x) for name, x in part.items()} for part in parts]
        counts, sums, rounding_errors = parts
        if counts["count"].ndim != 2:
            raise InputError("This state has a device axis. Take one device's, or merge them.")
        sums = {name: widen(value) + rounding_errors[name] for name, value in sums.items()}
        all_rows, confident = (
            Bins(counts["count"][i], counts["correct"][i], sums["gap"][i]) for i in range(2)
        )
        size = all_rows.count.sum()
        values = {
            "accuracy": all_rows.accuracy(),
            "mean_confidence": all_rows.confidence(),
            "negative_log_likelihood": ratio(sums["nll"], size),
            "brier": ratio(sums["brier"], size),
            "ece": all_rows.ece(),
            "ace": all_rows.ace(),
            "thresholded_ece": confident.ece(),
            "maximum_calibration_error": all_rows.maximum(),
            "debiased_rms_calibration_error": all_rows.debiased_rms(),
        }
        if "class_gaps" in sums:
            by_class = ratio(abs(sums["class_gaps"]).sum(axis=1), size)
            values["classwise_ece"] = by_class.mean()
            if len(by_class) == 2:
                values["positive_class_ece"] = by_class[1]
        where, valid = namespace(size).where, counts["bad_batches"] == 0
        return {"num_examples": size, **{k: where(valid, x, np.nan)[()] for k, x in values.items()}}

    def _add(
        self, kind: str, scores: Array, labels: Array, mask: Array | None, axis_name: str | None
    ) -> Self:
        reduce = _reduce_probs if kind == "probs" else _reduce_logits
        rows = read(reduce, kind, scores, labels, mask, allow_empty=True)
        confidence, correct, nll, brier, labels = rows.values
        xp, num_bins = namespace(confidence), self.sums["gap"].shape[-1]
        (threshold,) = self.threshold_key
        top = TopLabel(Rows((confidence, correct), rows.mask, rows.valid))
        bins = [bins_of(top, num_bins), bins_of(top, num_bins, threshold)]
        count, num_correct, gap = (xp.stack(pair) for pair in zip(*bins, strict=True))
        counts = {"count": count, "correct": num_correct, "bad_batches": ~rows.valid}
        sums = {"gap": gap, "nll": nll.sum(), "brier": brier.sum()}
        if "class_gaps" in self.sums:
            probs = xp.asarray(as_floats(scores))
            if probs.shape[1] != len(self.sums["class_gaps"]):
                raise InputError(f"This state was not made with num_classes={probs.shape[1]}.")
            probs = probs if kind == "probs" else softmax(probs)
            sums["class_gaps"] = class_gaps(probs, labels, rows.mask, num_bins)
        counts = {name: xp.asarray(value).astype(np.int32) for name, value in counts.items()}
        if axis_name is not None:
            counts, sums = psum((counts, sums), axis_name)
        rounded = {name: value.astype(np.float32) for name, value in sums.items()}
        with np.errstate(invalid="ignore"):
            errors = {name: _finite_or_zero(value - rounded[name]) for name, value in sums.items()}
        return self.merge(self._replace(counts=counts, sums=rounded, rounding_errors=errors))

    def _settings(self) -> tuple[dict, dict]:
        return self.threshold_key, {name: np.shape(value) for name, value in self.sums.items()}


def _finite_or_zero(value: Array) -> Array:
    xp = namespace(value)
    return xp.where(xp.isfinite(value), value, 0).astype(np.float32)


def _reduce_probs(probs: Array, labels: Array) -> tuple[Array, ...]:
    top = confidence_and_correct(probs, labels)
    return *top, *nll_of_rows(probs, labels), *brier_of_rows(probs, labels), labels


def _reduce_logits(logits: Array, labels: Array) -> tuple[Array, ...]:
    confidence, correct, _, brier, _ = _reduce_probs(softmax(logits), labels)
    return confidence, correct, *nll_of_logit_rows(logits, labels), brier, labels
