"""What each further evaluation is given."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from calib_jax import _hosts
from calib_jax._files import Json
from calib_jax.data import Examples
from calib_jax.errors import InputError
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.run_data import RunData
from calib_jax.models.calling import Variables
from calib_jax.runs.directory import RunDirectory
from calib_jax.runs.predictions import Predictions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trained:
    """A trained model, with its plain predictions and their temperature."""

    held_out: HeldOut
    variables: Variables
    predictions: Mapping[str, Predictions]
    temperature: float | None
    saves_to: RunDirectory | None

    def logits(self, examples: Examples) -> np.ndarray:
        return self.held_out.logits(self.variables, examples)

    def keep(
        self, name: str, logits: np.ndarray, examples: Examples, fingerprint: str = ""
    ) -> None:
        """Saves predictions/<name>.npz, if `evaluation.save_logits` asks for that."""
        if self.saves_to and _hosts.is_first():
            fingerprint = fingerprint or examples.fingerprint()
            predictions = self.held_out.as_predictions(logits, examples, fingerprint)
            self.saves_to.write_predictions({name: predictions})


Extra = Callable[[Trained], Json]


def required_test_split(data: RunData, key: str) -> Examples:
    if "test" not in data.splits:
        raise InputError(f"{key} needs test examples. Raise data.test_size.")
    return data.splits["test"]
