"""Runs a classifier over the splits that a run never trains on, and over any other examples."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from calib_jax._jax import platforms
from calib_jax._jax.preemption import StopRequest
from calib_jax.data import Examples
from calib_jax.data.run_data import RunData
from calib_jax.data.sources import EvaluationSource
from calib_jax.evaluation.passes import Pass, on_the_host
from calib_jax.models import Classifier
from calib_jax.models.features import bounded, bounded_features
from calib_jax.models.forward_pass import Variables
from calib_jax.predictions.record import Predictions, as_clusters
from calib_jax.runs.files import HELD_OUT_SPLITS
from calib_jax.types import Batch

ComputeLogits = Callable[[Variables, Iterable[Batch]], np.ndarray]
_BATCHES_IN_A_CHUNK = 16


@dataclasses.dataclass(frozen=True)
class _Stoppable:
    source: EvaluationSource
    stop: StopRequest

    def batches(
        self, batch_size: int, shuffle_seed: int | None = None, *, group_size: int | None = None
    ) -> Iterator[Any]:
        for batch in self.source.batches(batch_size, shuffle_seed, group_size=group_size):
            self.stop.check()
            yield batch


class HeldOut:
    """Between batches it checks `stop`, which listens for signals inside its `with` block."""

    def __init__(
        self, classifier: Classifier, data: RunData, batch_size: int, steps_per_dispatch: int | None
    ):
        self.classifier, self.data, self.batch_size = classifier, data, batch_size
        self._steps_per_dispatch = steps_per_dispatch
        per_dispatch = platforms.batches_per_dispatch(steps_per_dispatch)
        self._group_size = per_dispatch if per_dispatch > 1 and classifier.is_traceable else None
        self.stop = StopRequest()
        self._plain_logits = self.as_pass(classifier.logits)
        self._uncertainties = self.as_pass(classifier.uncertainties)
        self._features = self.as_pass(functools.partial(bounded_features, classifier))
        self.frozen_features: dict[str, np.ndarray] = {}  # by split; a probe has them already
        self.sources = {
            name: self._source(data.splits[name]) for name in HELD_OUT_SPLITS if name in data.splits
        }

    def as_pass(self, output: Callable[..., Any]) -> Callable[..., Any]:
        """Maps `output(variables, inputs)`, which calls the classifier, over batches."""
        if self.classifier.is_traceable:
            return Pass(output, self.data.mesh)
        return functools.partial(on_the_host, output)

    def in_chunks(
        self, compute: Callable[..., Any], variables: Variables, examples: Examples
    ) -> Iterator[Any]:
        """A pass's results in parts, so that those of a large split are never all in memory."""
        batches = self.batches(examples)
        for first in batches:
            others = itertools.islice(batches, _BATCHES_IN_A_CHUNK - 1)
            yield compute(variables, itertools.chain([first], others))

    def without_dropout(self) -> "HeldOut":
        if self.classifier.num_samples == 1:
            return self
        classifier = dataclasses.replace(self.classifier, num_samples=1)
        return HeldOut(classifier, self.data, self.batch_size, self._steps_per_dispatch)

    def predict(
        self,
        variables: Variables,
        splits: Iterable[str] = HELD_OUT_SPLITS,
        compute_logits: ComputeLogits | None = None,
    ) -> dict[str, Predictions]:
        """Predictions for those of the named splits that the run has."""
        compute_logits = compute_logits or self._plain_logits
        return {
            name: self.of_split(name, compute_logits(variables, self._grouped(self.sources[name])))
            for name in splits
            if name in self.sources
        }

    def of_split(self, name: str, logits: np.ndarray) -> Predictions:
        """The logits of one of the run's own splits, with everything that identifies its rows."""
        description, examples = self.data.description, self.data.splits[name]
        predictions = self.as_predictions(name, logits, examples, description.fingerprints[name])
        if examples.columns is None and (files := self.data.file_names(name)):
            predictions = predictions.replace(columns={"path": np.array(files)})
        return predictions.replace(full_fingerprint=(description.full_fingerprints or {}).get(name))

    def batches(self, examples: Examples) -> Iterator[Batch]:
        return self._source(examples).batches(self.batch_size)

    def logits(self, variables: Variables, examples: Examples) -> np.ndarray:
        return self._plain_logits(variables, self._grouped(self._source(examples)))

    def uncertainties(self, variables: Variables, examples: Examples) -> dict[str, np.ndarray]:
        if not self.classifier.has_uncertainties:
            return {}  # without reading the examples
        return self._uncertainties(variables, self._grouped(self._source(examples)))

    def features(self, variables: Variables, examples: Examples) -> Iterator[np.ndarray]:
        """In chunks, so that those of a large split are never all in memory."""
        for name, features in self.frozen_features.items():
            if examples is self.data.splits[name]:
                yield np.asarray(bounded(features))  # type: ignore[arg-type]
                return
        yield from self.in_chunks(self._features, variables, examples)

    def all_features(self, variables: Variables, examples: Examples) -> np.ndarray:
        return np.concatenate(list(self.features(variables, examples)))

    def as_predictions(
        self, name: str, logits: np.ndarray, examples: Examples, fingerprint: str
    ) -> Predictions:
        return Predictions.from_logits(
            logits,
            name=name,
            labels=examples.labels,
            ids=examples.ids,
            clusters=as_clusters(examples.groups),
            columns=examples.columns or {},
            class_names=self.data.class_names,
            fingerprint=fingerprint,
            num_samples=self.classifier.num_samples,
        )

    def _grouped(self, source: EvaluationSource) -> Iterator[Any]:
        return source.batches(self.batch_size, group_size=self._group_size)

    def _source(self, examples: Examples) -> EvaluationSource:
        return _Stoppable(self.data.evaluation_source(examples), self.stop)
