"""The one record of predictions, whether a run made them or a file holds them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from calib_jax import metrics
from calib_jax._utils.records import Record
from calib_jax._utils.text import listed, numbered
from calib_jax.calibrators.origin import Origin
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import softmax
from calib_jax.metrics.statistics.sample import Probabilities, Sample
from calib_jax.predictions.tables.spellings import Categories

# For rows that say only whether the model was right. Every label is 0, and a mistake predicts 1.
NO_CLASSES = ("(right)", "(wrong)")
COLUMN_PREFIX = "column."  # in a run's .npz, it keeps a manifest's columns apart from our arrays


class Reading(NamedTuple):
    """How a file was understood, and which of its rows were left out."""

    label_column: str = "labels"
    remarks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    num_repeats: int = 0
    num_unlabelled: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions(Record):
    """A model's predictions for N examples, with their true labels.

    Attributes:
      name: what messages call them, such as a file's path.
      form: "logits" or "probs", with `[N, K]` values, or "confidence", with `[N]`.
      labels, predicted: `[N]` indices into `class_names`.
      positive: of two classes, the index of the positive one.
      ids: for a run, each example's row in the data that it was read from.
      fingerprint, full_fingerprint: for a run, hashes of the examples.
      num_samples: how many dropout samples each prediction averages.
      origin: what produced the scores.
      reading: how the file was understood, if they came from one.
      weights, groups, clusters: each row's, if the user named their column.
      familiarity: for a run, the p-value of each row under its detector of unfamiliar inputs.
      row_numbers: what the file calls each row.
      columns: other values of each row, by the name of their column.
      id_columns: those of `columns` that tell every row from the others, the best first.
    """

    name: str
    form: str
    values: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    class_names: tuple[str, ...]
    positive: int = 1
    ids: np.ndarray | None = None
    fingerprint: str | None = None
    full_fingerprint: str | None = None
    num_samples: int = 1
    origin: Origin = Origin(num_members=1)  # noqa: RUF009
    reading: Reading = Reading()  # noqa: RUF009
    weights: np.ndarray | None = None
    groups: Categories | None = None
    clusters: Categories | None = None
    familiarity: np.ndarray | None = None
    row_numbers: np.ndarray | None = None
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    id_columns: tuple[str, ...] = ()

    @classmethod
    def from_logits(cls, logits: np.ndarray, **fields: Any) -> Self:
        return cls(form="logits", values=logits, predicted=logits.argmax(axis=1), **fields)

    @property
    def logits(self) -> np.ndarray:
        assert self.form == "logits", "only a run's own predictions are known to be logits"
        return self.values

    def take(self, rows: np.ndarray | slice) -> Self:
        arrays = ("values", "labels", "predicted", "ids", "weights", "familiarity", "row_numbers")
        changes = {name: x[rows] for name in arrays if (x := getattr(self, name)) is not None}
        for name in ("groups", "clusters"):
            if categories := getattr(self, name):
                changes[name] = categories._replace(codes=categories.codes[rows])
        return self.replace(**changes, columns={name: x[rows] for name, x in self.columns.items()})

    @property
    def counts(self) -> np.ndarray:
        """Each row's weight, which by default is 1."""
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    @property
    def row_ids(self) -> np.ndarray | None:
        """The best column of IDs, if there is one."""
        return self.columns[self.id_columns[0]] if self.id_columns else None

    def without_weightless_rows(self) -> Self:
        return self if self.counts.all() else self.take(np.flatnonzero(self.counts))

    def with_warning(self, warning: str, **counts: Any) -> Self:
        warnings = (*self.reading.warnings, warning)
        return self.replace(reading=self.reading._replace(warnings=warnings, **counts))

    @property
    def has_classes(self) -> bool:
        return self.class_names != NO_CLASSES

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, and the positive one's probability is known."""
        return len(self.class_names) == 2 and self.form != "confidence"

    def frequencies(self) -> np.ndarray:
        return np.bincount(self.labels, self.counts, len(self.class_names)) / self.counts.sum()

    def absent_classes(self) -> list[str]:
        counts = np.bincount(self.labels, minlength=len(self.class_names))
        absent = [self.class_names[k] for k in np.flatnonzero(counts == 0)]
        return absent if self.has_classes else []

    def probs(self) -> np.ndarray:
        if self.form == "confidence":
            raise InputError(
                f"This needs every class's probability, and {self.name} has only the top one."
            )
        return softmax(self.values) if self.form == "logits" else self.values

    @functools.cached_property
    def sample(self) -> Sample:
        correct = self.predicted == self.labels
        clusters = np.unique(self.clusters.codes, return_inverse=True)[1] if self.clusters else None
        if self.form == "confidence":
            top = metrics.from_confidence(self.values, correct, weights=self.weights)
            return Sample(top, clusters=clusters)
        probs = Probabilities(self.values, are_logits=self.form == "logits")
        top = metrics.from_confidence(probs.confidence(), correct, weights=self.weights)
        return Sample(top, probs, self.labels, self.positive, clusters)

    def in_class_order(self, class_names: tuple[str, ...], owner: str) -> Self:
        """Reorders the columns to match `class_names`. Unnamed, numbered columns match any."""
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
                positive=int(place[self.positive]),
            )
        size = len(class_names)
        if size != len(self.class_names) or numbered(size) not in (class_names, self.class_names):
            raise InputError(
                f"{self.name} and {owner} have different classes: {listed(self.class_names)} "
                f"against {listed(class_names)}."
            )
        return self.replace(class_names=class_names)


def as_clusters(groups: np.ndarray | None) -> Categories | None:
    """A run's groups of images, which an audit treats as clusters."""
    if groups is None:
        return None
    names, codes = np.unique(groups.astype(str), return_inverse=True)
    return Categories("groups", tuple(names.tolist()), codes)
