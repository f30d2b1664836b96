"""The calibrator that changes nothing, for a model that is calibrated already."""

import dataclasses
from typing import Any

from calib_jax._utils import checks
from calib_jax.calibrators.base import Calibrator
from calib_jax.metrics.arrays import Array, softmax, widen


@dataclasses.dataclass(frozen=True, kw_only=True)
class Identity(Calibrator):
    """Leaves the probabilities as they are. It can still hold a prior, sets and a cut-off.

    Attributes:
      top_label: whether it was chosen for the top label's confidence alone.
    """

    kind = "none"
    top_label: bool = False

    def __post_init__(self) -> None:
        checks.boolean("top_label", self.top_label)

    def _apply(self, form: str, values: Array) -> Array:
        return softmax(values) if form == "logits" else widen(values)


def fit_identity(*, confidence: Array | None = None, **_: Any) -> Identity:
    """Takes the keywords of any other fit."""
    return Identity(top_label=confidence is not None)
