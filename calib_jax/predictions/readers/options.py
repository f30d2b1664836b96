"""The flags that say how to read a file of predictions."""

import dataclasses
from collections.abc import Sequence

from calib_jax._utils.records import Record


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(Record):
    """The values of the flags that settle how to read an ambiguous file."""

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
    has_labels: bool = True

    @property
    def row_columns(self) -> dict[str, str]:
        """The columns that describe each row, by the name of their flag."""
        names = ("group_column", "cluster_column", "weight_column")
        return {f"--{name}": x for name in names if (x := getattr(self, name)) is not None}
