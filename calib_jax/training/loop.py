"""The one training loop."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import Mesh

from calib_jax import _devices
from calib_jax._devices import AXIS, REPLICATED, SHARDED
from calib_jax._files import Json
from calib_jax.config.sections import AveragingConfig
from calib_jax.data.sources import EvaluationSource, TrainingSource
from calib_jax.errors import DivergenceError
from calib_jax.training.averaging import with_averaging
from calib_jax.training.state import TrainState
from calib_jax.training.step import make_adapt_step, make_measure_step, make_train_step
from calib_jax.types import Method


@dataclasses.dataclass
class EpochSums:
    """How far the current epoch has come."""

    steps: int = 0
    seconds: float = 0.0
    info: dict[str, float] = dataclasses.field(default_factory=dict)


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
        micro_batch_size: int | None = None,
        averaging: AveragingConfig | None = None,
    ):
        self.state, self.sums, self.source, self._mesh = state, EpochSums(), source, mesh
        self.set_state(_devices.to_host(state))
        self._validation, self._num_probes = validation, method.num_probes
        like = source.batch(0)
        source.close()
        batch_size, num_classes = like.targets.shape
        self._measured_at_once = min(batch_size, mesh.size * (micro_batch_size or batch_size))
        step = make_train_step(
            model, method, optimizer, axis_name=AXIS, micro_batch_size=micro_batch_size
        )
        step = with_averaging(step, averaging or AveragingConfig())
        measure = make_measure_step(model, method, axis_name=AXIS)
        adapt = make_adapt_step(model, method, num_classes)
        self._step = _devices.shard_mapped(
            step, mesh, (REPLICATED, SHARDED), REPLICATED, donate_argnums=0
        )
        self._measure = _devices.shard_mapped(
            measure, mesh, (REPLICATED, SHARDED, REPLICATED, REPLICATED), REPLICATED
        )
        self._adapt = _devices.shard_mapped(adapt, mesh, REPLICATED, REPLICATED, donate_argnums=0)
        # A mistake in a user's method shows here, before a run directory is made.
        self._step.trace(self.state, like)

    def set_state(self, on_host: TrainState) -> None:
        self.state = _devices.from_host(on_host, self.state, self._mesh)

    def train_epoch(
        self,
        after_step: Callable[[], None] = lambda: None,
        should_pause: Callable[[], bool] = lambda: False,
    ) -> Json | None:
        """Continues the current epoch. Returns the means of its `info`, or None if it paused first.

        `should_pause` is asked once after each step. `adapt` begins the next epoch.
        """
        started, first, sums = time.perf_counter(), int(self.state.step), self.sums
        end = first + self.source.order.steps_per_epoch - sums.steps

        def take_steps() -> Iterator[Any]:
            for step in range(first, end):
                self.state, info = self._step(self.state, self.source.batch(step))
                yield info
                if should_pause():
                    return

        for number, info in enumerate(_devices.prefetched(take_steps()), first + 1):
            if not math.isfinite(info["loss"]):
                raise DivergenceError.at(number, f"The loss became {info['loss']}")
            sums.steps += 1
            sums.info = {name: sums.info.get(name, 0) + float(x) for name, x in info.items()}
            after_step()
        sums.seconds += time.perf_counter() - started
        if sums.steps < self.source.order.steps_per_epoch:
            return None
        means = {f"train/{name}": total / sums.steps for name, total in sums.info.items()}
        rate = sums.steps * self.source.order.batch_size / sums.seconds
        return {"step": end, **means, "examples_per_second": rate}

    def adapt(self) -> Json:
        """Runs the method's probes on validation data, updates its state, and returns its info."""
        sums = self._probe() if self._num_probes else None
        self.state, info = self._adapt(self.state, sums)
        self.sums = EpochSums()
        return {name: value.tolist() for name, value in jax.device_get(info).items()}

    def _probe(self) -> Any:
        """Sums stacked by probe. Each batch is read once, for all of them."""
        assert self._validation is not None
        # Shuffled, so that examples paired within a batch don't depend on the file's order.
        batches = self._validation.batches(self._measured_at_once, int(self.state.step))
        found = _devices.prefetched(
            self._measure(self.state, batch, np.int32(probe), np.int32(index))
            for index, batch in enumerate(batches)
            for probe in range(self._num_probes)
        )

        def total(*leaves: np.ndarray) -> np.ndarray:
            return np.reshape(leaves, (-1, self._num_probes, *leaves[0].shape)).sum(axis=0)

        return jax.tree.map(total, *found)
