"""Predictions as read from a file, and how two such files are lined up."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from calib_jax import metrics
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import softmax
from calib_jax.metrics.resampling import Sample
from calib_jax.metrics.rows import SUM_TOLERANCE, read
from calib_jax.metrics.scores import nll_of_logit_rows
from calib_jax.types import Record


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the command's flags say about a file that doesn't say it itself."""

    labels: str | None = None
    kind: str | None = None
    class_names: Sequence[str] | None = None
    positive_class: str | None = None
    label_column: str | None = None
    prediction_column: str | None = None
    confidence_column: str | None = None
    logit_columns: Sequence[str] | None = None
    prob_columns: Sequence[str] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Saved(Record):
    """Checked predictions.

    Attributes:
      form: "logits" or "probs", with `[N, K]` values, or "confidence", with `[N]`.
      labels, predicted: `[N]` indices into `class_names`.
      ids, fingerprint: which examples these are, if the file says.
    """

    name: str
    form: str
    values: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    class_names: tuple[str, ...]
    ids: np.ndarray | None = None
    fingerprint: str | None = None

    def take(self, rows: np.ndarray) -> Self:
        return self.replace(
            values=self.values[rows],
            labels=self.labels[rows],
            predicted=self.predicted[rows],
            ids=None if self.ids is None else self.ids[rows],
        )

    def probs(self) -> np.ndarray:
        if self.form == "confidence":
            raise InputError(
                f"This needs every class's probability, and {self.name} has only the top one."
            )
        return softmax(self.values) if self.form == "logits" else self.values

    def sample(self) -> Sample:
        correct = self.predicted == self.labels
        if self.form == "confidence":
            return Sample(metrics.from_confidence(self.values, correct))
        probs, nll = self.probs(), None
        if self.form == "logits":
            (nll,) = read(nll_of_logit_rows, "logits", self.values, self.labels, None).values
        return Sample(metrics.from_confidence(probs.max(axis=1), correct), probs, self.labels, nll)

    def in_class_order(self, class_names: tuple[str, ...], owner: str) -> Self:
        """With its columns in the order of `class_names`. Bare column numbers match any names."""
        if self.form == "confidence" or class_names == self.class_names:
            return self
        if sorted(class_names) == sorted(self.class_names):
            order = np.array([self.class_names.index(name) for name in class_names])
            place = np.argsort(order)
            return self.replace(
                values=self.values[:, order],
                labels=place[self.labels],
                predicted=place[self.predicted],
                class_names=class_names,
            )
        size = len(class_names)
        if size != len(self.class_names) or numbered(size) not in (class_names, self.class_names):
            raise InputError(
                f"{self.name} and {owner} have different classes: {listed(self.class_names)} "
                f"against {listed(class_names)}."
            )
        return self.replace(class_names=class_names)


def numbered(size: int) -> tuple[str, ...]:
    return tuple(map(str, range(size)))


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(repr, names[:most])) + (
        f", ... ({len(names)} in all)" if names[most:] else ""
    )


def both_classes(form: str, positive: np.ndarray) -> np.ndarray:
    """`[N, 2]` scores from the second class's logit or probability."""
    # Rounded, so that 1 - 0.18 is the 0.82 that a file with both columns would hold.
    negative = np.zeros_like(positive) if form == "logits" else 1 - positive
    return np.stack([negative.round(15) if negative.dtype == float else negative, positive], axis=1)


def require_agreement(name: str, logits: np.ndarray, probs: np.ndarray, remedy: str) -> None:
    if logits.shape != probs.shape or not np.allclose(softmax(logits), probs, 0, SUM_TOLERANCE):
        raise InputError(f"{name} has both logits and probabilities, and they disagree. {remedy}")


def aligned(first: Saved, others: Sequence[Saved]) -> list[Saved]:
    """The others in the first's class order, once they are known to hold the same examples."""
    others = [
        x if first.form == "confidence" else x.in_class_order(first.class_names, first.name)
        for x in others
    ]
    for other in others:
        both = f"{first.name} and {other.name} must hold the same examples in the same order, but"
        if len(first.labels) != len(other.labels):
            raise InputError(
                f"{both} they have {len(first.labels):,} and {len(other.labels):,} rows."
            )
        names = [np.array(x.class_names)[x.labels] for x in (first, other)]
        if (differs := names[0] != names[1]).any():
            raise InputError(
                f"{both} their labels differ, first at example {differs.argmax() + 1}."
            )
        if first.fingerprint and other.fingerprint and first.fingerprint != other.fingerprint:
            raise InputError(f"{both} their data's fingerprints differ.")
        if not (first.ids is None or other.ids is None or np.array_equal(first.ids, other.ids)):
            raise InputError(f"{both} their ids differ.")
    return others


def ensemble(members: Sequence[Saved]) -> Saved:
    """The mean of the members' probabilities."""
    first, *others = members
    if not others:
        return first
    probs = sum((x.probs() for x in aligned(first, others)), first.probs().astype(float)) / len(
        members
    )
    name = f"the ensemble of {', '.join(member.name for member in members)}"
    return first.replace(name=name, form="probs", values=probs, predicted=probs.argmax(axis=1))
