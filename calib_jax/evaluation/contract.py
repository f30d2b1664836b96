"""What an evaluation is, and what it is given."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from calib_jax._jax import multihost
from calib_jax.data import Examples
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.evaluation import familiarity
from calib_jax.evaluation.given_images import checked_pixels
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.metrics.definitions import Metric
from calib_jax.models import Classifier
from calib_jax.models.forward_pass import Variables
from calib_jax.predictions.record import Predictions
from calib_jax.runs.scoring import RunCalibrator, Scorer


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedModel:
    """What an evaluation is given: a trained model with its data.

    Attributes:
      classifier: the run's `calib_jax.models.Classifier`, for use in your own compiled code.
      variables: the trained variables that go with it.
      temperature: fitted on clean held-out data. It is None if the run has none.
      calibrator: that temperature as a `Calibrator`, with its biases under `data.balance`.
      class_names: one for each column of the logits.
    """

    classifier: Classifier
    variables: Variables
    temperature: float | None
    calibrator: RunCalibrator | None
    class_names: tuple[str, ...]
    predictions: Mapping[str, Predictions]  # on the clean held-out splits
    held_out: HeldOut
    scorer: Scorer
    save: Callable[[Mapping[str, Predictions]], None] | None

    def examples(self, split: str = "test") -> Examples:
        """Reads one of the run's splits into memory.

        Args:
          split: "train", "validation", "calibration" or "test".

        Returns:
          A copy of its examples, which you may change. Images are `[N, H, W, C]` at the network's
          size, as uint8 unless the run was given floats.
        """
        examples = required_split(self.held_out.data, split, "This evaluation")
        return examples.take(np.arange(len(examples))).decoded()

    def logits(self, inputs: Any) -> np.ndarray:
        """Runs the classifier in batches, on all devices.

        Args:
          inputs: an `[N, ...]` array shaped like the run's own inputs, or `Examples`. Images are
            uint8, or floats in [0, 1].

        Returns:
          `[N, K]` raw logits.
        """
        if not isinstance(inputs, Examples):
            inputs, own = np.asarray(inputs), self.held_out.data.splits["train"].inputs
            if inputs.shape[1:] != own.shape[1:] or not len(inputs):
                raise InputError(
                    f"This run takes a batch of {own.shape[1:]} inputs, got {inputs.shape}."
                )
            if own.dtype == np.uint8:
                inputs = checked_pixels(inputs)
            inputs = Examples.numbered(inputs, np.zeros(len(inputs)))
        return self.held_out.logits(self.variables, inputs)

    def score(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Computes the run's metrics, raw and after its temperature.

        That temperature fits only this classifier. Another predictor, such as an average over
        views, needs its own, which it gets as a `calib_jax.Posthoc`.

        Args:
          logits: `[N, K]` raw logits of this classifier, on any inputs.
          labels: `[N]` true classes.

        Returns:
          The metrics by name, such as `accuracy`, `ece` and `calibrated_ece`.
        """
        return self.scorer.score(np.asarray(logits), np.asarray(labels), self.calibrator)

    @functools.cached_property
    def test_uncertainties(self) -> dict[str, np.ndarray]:
        """The classifier's `uncertainties` for each test example, computed once."""
        test = required_split(self.held_out.data, "test", "This evaluation")
        return self.held_out.uncertainties(self.variables, test)

    @functools.cached_property
    def run_detector(self) -> familiarity.RunDetector | None:
        """The detector of unfamiliar inputs, fitted once."""
        return familiarity.fit(self.held_out, self.variables)

    def save_logits(
        self, name: str, logits: np.ndarray, examples: Examples, fingerprint: str = ""
    ) -> None:
        """Saves `predictions/NAME.npz`, if `evaluation.save_logits` is set."""
        if self.save and multihost.is_first():
            fingerprint = fingerprint or examples.fingerprint()
            predictions = self.held_out.as_predictions(name, logits, examples, fingerprint)
            self.save({name: predictions})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Something to measure once training has ended.

    Attributes:
      name: its results are stored as `NAME/KEY`, unless a key has a slash of its own.
      run: `(trained) -> dict` of results by key. It gets a `TrainedModel`, and runs on every host.
      settings: whatever its results depend on, as JSON values. They are stored with the results,
        and the evaluation runs again when they change. A factory's arguments are added for you.
      check: `(splits) -> None`, called before training with the run's `Examples` by split. It
        should raise an error if `run` would fail.
      metrics: a `Metric` for each key that needs a title, a unit or a direction in tables.
      uses_calibration: whether the results depend on the run's bins or temperature.

    Example:
      >>> def run(trained):
      ...     test = trained.examples("test")
      ...     return trained.score(trained.logits(test.inputs[:, ::-1]), test.labels)
      >>> upside_down = Evaluation(name="upside_down", run=run)
    """

    name: str
    run: Callable[[TrainedModel], Mapping[str, Any]]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    check: Callable[[Mapping[str, Examples]], None] | None = None
    metrics: Sequence[Metric] = ()
    uses_calibration: bool = True


def required_split(data: RunData, split: str, user: str) -> Examples:
    if split not in data.splits:
        raise InputError(f"{user} needs {split} examples. Raise data.{split}_size.")
    return data.splits[split]
