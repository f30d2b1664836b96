"""Predicts the splits that a run never trains on."""

from collections.abc import Callable, Iterable

import flax.linen as nn
import numpy as np
from jax.sharding import Mesh

from calib_jax.data.sources import DeviceEvaluationSource
from calib_jax.evaluation.passes import Pass
from calib_jax.experiment.building import Splits
from calib_jax.experiment.schema import Config
from calib_jax.models.calling import Variables
from calib_jax.runs.directory import HELD_OUT_SPLITS
from calib_jax.runs.predictions import Predictions
from calib_jax.types import Batch


class HeldOut:
    def __init__(self, config: Config, model: nn.Module, splits: Splits, mesh: Mesh):
        self.model, self.splits, self.mesh = model, splits, mesh
        self._data, self._batch_size = config["dataset"], config["evaluation"]["batch_size"]
        self._plain_logits = Pass(model, mesh)
        self.num_classes = len(self._data["class_names"])
        self.sources = {
            name: DeviceEvaluationSource(splits[name], self.num_classes, mesh)
            for name in HELD_OUT_SPLITS
            if name in splits
        }

    def predict(
        self,
        variables: Variables,
        names: Iterable[str],
        logits_of: Callable[[Variables, Iterable[Batch]], np.ndarray] | None = None,
    ) -> dict[str, Predictions]:
        """Predictions for those of the named splits that the run has."""
        logits_of = logits_of or self._plain_logits
        return {
            name: Predictions(
                logits=logits_of(variables, self.sources[name].batches(self._batch_size)),
                labels=self.splits[name].labels,
                ids=self.splits[name].ids,
                class_names=tuple(self._data["class_names"]),
                fingerprint=self._data["fingerprints"][name],
            )
            for name in names
            if name in self.sources
        }
