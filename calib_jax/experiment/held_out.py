"""Predicts the splits that a run never trains on, and any other set."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import flax.linen as nn
import numpy as np

from calib_jax.data import Examples
from calib_jax.data.sources import EvaluationSource
from calib_jax.evaluation.passes import Pass
from calib_jax.experiment.run_data import RunData
from calib_jax.models.calling import Variables
from calib_jax.runs.directory import HELD_OUT_SPLITS
from calib_jax.runs.predictions import Predictions
from calib_jax.training.preemption import StopRequest
from calib_jax.types import Batch

LogitsOf = Callable[[Variables, Iterable[Batch]], np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Stoppable:
    source: EvaluationSource
    stop: StopRequest

    def batches(self, batch_size: int, shuffle_seed: int | None = None) -> Iterator[Batch]:
        for batch in self.source.batches(batch_size, shuffle_seed):
            self.stop.check()
            yield batch


class HeldOut:
    def __init__(self, model: nn.Module, data: RunData, batch_size: int, stop: StopRequest):
        self.model, self.data, self.stop, self._batch_size = model, data, stop, batch_size
        self._plain_logits = Pass(model, data.mesh)
        self.sources = {
            name: self._source(data.splits[name]) for name in HELD_OUT_SPLITS if name in data.splits
        }

    def predict(
        self, variables: Variables, names: Iterable[str], logits_of: LogitsOf | None = None
    ) -> dict[str, Predictions]:
        """Predictions for those of the named splits that the run has."""
        logits_of = logits_of or self._plain_logits
        return {
            name: self.as_predictions(
                logits_of(variables, self.sources[name].batches(self._batch_size)),
                self.data.splits[name],
                self.data.description["fingerprints"][name],
                self.data.description["full_fingerprints"][name],
            )
            for name in names
            if name in self.sources
        }

    def batches(self, examples: Examples) -> Iterator[Batch]:
        return self._source(examples).batches(self._batch_size)

    def logits(self, variables: Variables, examples: Examples) -> np.ndarray:
        return self._plain_logits(variables, self.batches(examples))

    def as_predictions(
        self,
        logits: np.ndarray,
        examples: Examples,
        fingerprint: str,
        full_fingerprint: str | None = None,
    ) -> Predictions:
        return Predictions(
            logits=logits,
            labels=examples.labels,
            ids=examples.ids,
            class_names=self.data.class_names,
            fingerprint=fingerprint,
            full_fingerprint=full_fingerprint,
        )

    def _source(self, examples: Examples) -> EvaluationSource:
        return _Stoppable(self.data.evaluation_source(examples), self.stop)
