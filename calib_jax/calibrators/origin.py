"""What produced some scores, so that a calibrator is never applied to scores of another kind."""

import dataclasses
from collections.abc import Sequence

from calib_jax._utils import checks
from calib_jax.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Origin:
    """What produced some scores.

    Attributes:
      num_members: the number of models whose probabilities they average, if that is known.
      calibrated_by: the name of the calibrator that they have been through, or None if raw.
      model: a hash of the weights, if they are a run's.
    """

    num_members: int | None = None
    calibrated_by: str | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if self.num_members is not None:
            checks.integer("`num_members`", self.num_members, at_least=1)

    def require_same(self, given: "Origin", name: str) -> None:
        """`self` is what a calibrator is fitted on, and `given` the origin of the scores `name`."""
        if given.calibrated_by and given.calibrated_by != self.calibrated_by:
            expected = f"the output of {self.calibrated_by}" if self.calibrated_by else "raw scores"
            raise InputError(
                f"The scores of {name} are already calibrated, by {given.calibrated_by}, and the "
                f"calibrator is for {expected}. Calibrating twice gives wrong probabilities, so "
                "give the model's own scores."
            )
        if self.calibrated_by and not given.calibrated_by:
            raise InputError(
                f"The calibrator is for scores that {self.calibrated_by} has already calibrated, "
                f"and those of {name} are raw. Fit it on raw scores. If they are that output after "
                "all, keep its 'calibrated_by' with them."
            )
        if self.num_members and given.num_members and self.num_members != given.num_members:
            raise InputError(
                f"The calibrator is for {_scores_of(self.num_members)}, and {name} holds "
                f"{_scores_of(given.num_members)}. Give every member's predictions. If you have "
                f"averaged them yourself, say so with `num_members={self.num_members}`."
            )
        if self.model and given.model and self.model != given.model:
            raise InputError(
                f"The calibrator was fitted for another model than that of {name}: their weights "
                "differ. Fit one for this model."
            )


def of_ensemble(members: Sequence[Origin]) -> Origin:
    models = [member.model for member in members if member.model]
    calibrators = {member.calibrated_by for member in members if member.calibrated_by}
    return Origin(
        num_members=sum(member.num_members or 1 for member in members),
        calibrated_by=", ".join(sorted(calibrators)) or None,
        model=" ".join(sorted(models)) if len(models) == len(members) else None,
    )


def _scores_of(num_members: int) -> str:
    return "one model's scores" if num_members == 1 else f"the mean of {num_members} models"
