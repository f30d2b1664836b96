"""The one training loop."""

import collections
import math
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import Mesh

from calib_jax import _devices
from calib_jax._devices import AXIS, SPLIT, WHOLE
from calib_jax.data.sources import EvaluationSource, TrainingSource
from calib_jax.errors import DivergenceError
from calib_jax.training.state import TrainState
from calib_jax.training.step import make_adapt_step, make_measure_step, make_train_step
from calib_jax.types import Method

Record = dict[str, Any]


class Loop:
    """Trains on every device of `mesh`, which holds a copy of `state` on each."""

    def __init__(
        self,
        model: nn.Module,
        method: Method,
        optimizer: optax.GradientTransformation,
        state: TrainState,
        *,
        mesh: Mesh,
        source: TrainingSource,
        validation: EvaluationSource | None,
    ):
        self.state: TrainState = _devices.replicate(state, mesh)
        self._source, self._validation, self._num_probes = source, validation, method.num_probes
        first = source.batch(int(state.step))
        self._batch_size, num_classes = first.targets.shape
        step = make_train_step(model, method, optimizer, axis_name=AXIS)
        measure = make_measure_step(model, method, axis_name=AXIS)
        adapt = make_adapt_step(model, method, num_classes)
        self._step = _devices.spread(step, mesh, (WHOLE, SPLIT), WHOLE, donate_argnums=0)
        self._measure = _devices.spread(measure, mesh, (WHOLE, SPLIT, WHOLE, WHOLE), WHOLE)
        self._adapt = _devices.spread(adapt, mesh, WHOLE, WHOLE, donate_argnums=0)
        # A mistake in a user's method shows here, before a run directory is made.
        self._step.trace(self.state, first)

    def train_epoch(self, after_step: Callable[[], None] = lambda: None) -> Record:
        """Takes the steps to the end of this epoch, and returns the means of their `info`."""
        started, first = time.perf_counter(), int(self.state.step)
        steps = range(first, first + self._source.steps_per_epoch)
        sums: dict[str, float] = collections.defaultdict(float)
        for step, info in zip(steps, _devices.one_behind(map(self._take_step, steps)), strict=True):
            if not math.isfinite(info["loss"]):
                raise DivergenceError.at(step + 1, f"The loss became {info['loss']}")
            for name, value in info.items():
                sums[name] += float(value)
            after_step()
        rate = len(steps) * self._batch_size / (time.perf_counter() - started)
        means = {f"train/{name}": total / len(steps) for name, total in sums.items()}
        return {"step": steps.stop, **means, "examples_per_second": rate}

    def adapt(self) -> Record:
        """Runs the method's probes on validation data, updates its state, and returns its info."""
        sums = None
        if self._num_probes:
            by_probe = [self._sum_probe(probe) for probe in range(self._num_probes)]
            sums = jax.tree.map(lambda *leaves: np.stack(leaves), *by_probe)
        self.state, info = self._adapt(self.state, sums)
        return {name: value.tolist() for name, value in jax.device_get(info).items()}

    def _take_step(self, step: int) -> Any:
        self.state, info = self._step(self.state, self._source.batch(step))
        return info

    def _sum_probe(self, probe: int) -> Any:
        assert self._validation is not None
        # Shuffled, so that examples paired within a batch don't depend on the file's order.
        batches = self._validation.batches(self._batch_size, shuffle_seed=int(self.state.step))
        sums = _devices.one_behind(
            self._measure(self.state, batch, np.int32(probe), np.int32(index))
            for index, batch in enumerate(batches)
        )
        return jax.tree.map(lambda *leaves: np.sum(leaves, axis=0), *sums)
