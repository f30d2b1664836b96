"""The options that say how to read a file of predictions."""

import dataclasses
from collections.abc import Sequence

from calib_jax._utils import checks
from calib_jax._utils.records import Record


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(Record):
    """The keywords that settle how to read an ambiguous file. docs/evaluate.md explains each."""

    labels: str | None = None
    kind: str | None = None
    class_names: Sequence[str] | None = None
    positive_class: str | None = None
    labels_are: str | None = None
    label_column: str | None = None
    prediction_column: str | None = None
    confidence_column: str | None = None
    logit_columns: Sequence[str] | None = None
    prob_columns: Sequence[str] | None = None
    sheet: str | None = None
    limit_factor: float = 1.0
    group_column: str | None = None
    cluster_column: str | None = None
    weight_column: str | None = None
    id_column: str | None = None
    num_members: int = 1
    has_labels: bool = True

    def __post_init__(self) -> None:
        checks.number("`limit_factor`", self.limit_factor, above=0, at_most=1e6)
        checks.integer("`num_members`", self.num_members, at_least=1)
        if self.kind is not None:
            checks.choice("`kind`", self.kind, ("logits", "probs"))
        if self.labels_are is not None:
            checks.choice("`labels_are`", self.labels_are, ("names", "positions"))

    @property
    def needs_label_column(self) -> bool:
        return self.has_labels and not self.labels

    @property
    def names_scores(self) -> bool:
        """Whether the user named the columns of scores."""
        return bool(self.logit_columns or self.prob_columns)

    @property
    def row_columns(self) -> dict[str, str]:
        """The columns that describe each row, by their keyword."""
        names = ("group_column", "cluster_column", "weight_column")
        return {name: x for name in names if (x := getattr(self, name)) is not None}
