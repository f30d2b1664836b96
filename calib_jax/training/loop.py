"""The one training loop."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from calib_jax._jax import placement, platforms
from calib_jax._jax.placement import AXIS, REPLICATED, SHARDED
from calib_jax._utils.storage import Json
from calib_jax.config.sections import AveragingConfig, TrainingConfig
from calib_jax.data.sources import (
    BatchGroup,
    DeviceTrainingSource,
    EvaluationSource,
    TrainingSource,
)
from calib_jax.errors import DivergenceError
from calib_jax.training.averaging import Step, with_averaging
from calib_jax.training.state import TrainState
from calib_jax.training.step import make_adapt_step, make_measure_step, make_train_step
from calib_jax.types import Batch, Method


@dataclasses.dataclass
class EpochSums:
    """How far the current epoch has come."""

    steps: int = 0
    seconds: float = 0.0
    info: dict[str, float] = dataclasses.field(default_factory=dict)


class Loop:
    """Trains on every device of `mesh`, which holds a copy of `state` on each.

    A dispatch is one call of compiled code. With data on the devices it may take several steps,
    and draws their batches itself. The host waits for each dispatch once the next is under way.
    """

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
        config: TrainingConfig | None = None,
        averaging: AveragingConfig | None = None,
    ):
        config = config or TrainingConfig()
        self.state, self.sums, self.source, self._mesh = state, EpochSums(), source, mesh
        self.set_state(placement.to_host(state))
        self._validation, self._num_probes = validation, method.num_probes
        self._passes_per_dispatch = platforms.batches_per_dispatch(config.steps_per_dispatch)
        self.steps_per_dispatch, steps_per_epoch = 1, source.order.steps_per_epoch
        if isinstance(source, DeviceTrainingSource):
            self.steps_per_dispatch = platforms.steps_per_dispatch(
                config.steps_per_dispatch, steps_per_epoch
            )
        example = source.batch(0)
        source.close()
        batch_size, num_classes = example.targets.shape
        slice_size = config.micro_batch_size or batch_size
        self._measured_at_once = min(batch_size, mesh.size * slice_size)

        options = config.pick("micro_batch_size", "slices_at_once", "sam_rho")
        step = make_train_step(model, method, optimizer, axis_name=AXIS, **options)
        self._device_step = with_averaging(step, averaging or AveragingConfig(), steps_per_epoch)
        # The inner jit lets the check below, and each length of loop, share one trace.
        self._mapped_step = jax.jit(self.make_step())
        measure = make_measure_step(model, method, axis_name=AXIS)
        specs = (REPLICATED, SHARDED, REPLICATED, REPLICATED)
        self._mapped_measure = placement.over_shards(measure, mesh, specs)
        num_epochs = int(state.num_steps) // steps_per_epoch
        adapt = make_adapt_step(model, method, num_classes, num_epochs=num_epochs)
        adapt = placement.over_shards(adapt, mesh, REPLICATED)

        self._step = placement.jit(self._one_step, donate_argnums=0)
        self._steps = placement.jit(self._several_steps, donate_argnums=0, static_argnums=3)
        self._measure = placement.jit(self._mapped_measure)
        self._measure_group = placement.jit(self._every_probe)
        self._adapt = placement.jit(adapt, donate_argnums=0)
        # A mistake in a user's method shows here, before a run directory is made.
        self._info_names = list(self._mapped_step.eval_shape(self.state, example)[1])

    def make_step(self) -> Step:
        """The step of a global batch, as a new function, which JAX will trace afresh."""
        step = functools.partial(self._device_step)
        return placement.over_shards(step, self._mesh, (REPLICATED, SHARDED))

    def set_state(self, on_host: TrainState) -> None:
        self.state = placement.from_host(on_host, self.state, self._mesh)

    def train_epoch(
        self,
        after_step: Callable[[], None] = lambda: None,
        should_pause: Callable[[], bool] = lambda: False,
    ) -> Json | None:
        """Continues the current epoch. Returns the means of its `info`, or None if it paused first.

        `should_pause` is asked once after each dispatch. `adapt` begins the next epoch.
        """
        started, step, sums = time.perf_counter(), int(self.state.step), self.sums
        order = self.source.order
        for infos in placement.prefetched(self._dispatches(step, sums.steps, should_pause)):
            for values in infos.tolist():
                step, info = step + 1, dict(zip(self._info_names, values, strict=True))
                if not math.isfinite(info["loss"]):
                    raise DivergenceError.at(step, f"The loss became {info['loss']}")
                sums.steps += 1
                sums.info = {name: sums.info.get(name, 0) + x for name, x in info.items()}
                after_step()
        sums.seconds += time.perf_counter() - started
        if sums.steps < order.steps_per_epoch:
            return None
        means = {f"train/{name}": total / sums.steps for name, total in sums.info.items()}
        rate = sums.steps * order.batch_size / sums.seconds
        return {"step": step, **means, "examples_per_second": rate}

    def adapt(self) -> Json:
        """Runs the method's probes on validation data, updates its state, and returns its info."""
        sums = self._probe() if self._num_probes else None
        self.state, info = self._adapt(self.state, sums)
        self.sums = EpochSums()
        return {name: value.tolist() for name, value in jax.device_get(info).items()}

    def _dispatches(
        self, step: int, position: int, should_pause: Callable[[], bool]
    ) -> Iterator[jax.Array]:
        """Runs the rest of the epoch. Yields each dispatch's `[steps, scalars]` of `info`."""
        source, per_dispatch = self.source, self.steps_per_dispatch
        while (left := source.order.steps_per_epoch - position) > 0:
            # Dispatches end at the same places in every epoch, so the same lengths recur.
            count = min(per_dispatch - position % per_dispatch, left)
            if per_dispatch > 1 and isinstance(source, DeviceTrainingSource):
                self.state, infos = self._steps(
                    self.state, source.arrays, source.epoch_rows(step), count
                )
            else:
                self.state, infos = self._step(self.state, source.batch(step))
            step, position = step + count, position + count
            yield infos
            if should_pause():
                return

    def _one_step(self, state: TrainState, batch: Batch) -> tuple[TrainState, jax.Array]:
        state, info = self._mapped_step(state, batch)
        return state, jnp.stack([info[name] for name in self._info_names])[None]

    def _several_steps(
        self, state: TrainState, arrays: Any, epoch_rows: jax.Array, count: int
    ) -> tuple[TrainState, jax.Array]:
        assert isinstance(self.source, DeviceTrainingSource)
        draw = functools.partial(self.source.draw, arrays)

        def advance(state: TrainState, _: None) -> tuple[TrainState, jax.Array]:
            rows = epoch_rows[state.step % len(epoch_rows)]
            return self._one_step(state, draw(rows, state.step))

        state, infos = jax.lax.scan(advance, state, length=count)
        return placement.constrain((state, infos[:, 0]), self._mesh, REPLICATED)

    def _every_probe(self, state: TrainState, group: BatchGroup) -> Any:
        def measure(batch: Batch, index: jax.Array) -> Any:
            probes = jnp.arange(self._num_probes, dtype="int32")
            return jax.lax.map(lambda x: self._mapped_measure(state, batch, x, index), probes)

        return group.map(measure)

    def _probe(self) -> Any:
        """Sums stacked by probe. Each batch is read once, for all of them."""
        assert self._validation is not None
        group_size = -(-self._passes_per_dispatch // self._num_probes)
        # Shuffled, so that examples paired within a batch don't depend on the file's order.
        batches = self._validation.batches(
            self._measured_at_once,
            int(self.state.step),
            group_size=group_size if self._passes_per_dispatch > 1 else None,
        )

        def dispatches() -> Iterator[tuple[Any, int | None]]:
            for index, batch in enumerate(batches):
                if isinstance(batch, BatchGroup):
                    yield self._measure_group(self.state, batch), batch.count
                else:
                    for probe in np.arange(self._num_probes, dtype=np.int32):
                        yield self._measure(self.state, batch, probe, np.int32(index)), None

        def as_rows(sums: np.ndarray, count: int | None) -> np.ndarray:
            return sums[None] if count is None else sums[:count].reshape(-1, *sums.shape[2:])

        def total(*parts: np.ndarray) -> np.ndarray:
            rows = np.concatenate(parts)
            return rows.reshape(-1, self._num_probes, *rows.shape[1:]).sum(axis=0)

        fetched = placement.prefetched(dispatches())
        parts = [jax.tree.map(functools.partial(as_rows, count=n), sums) for sums, n in fetched]
        return jax.tree.map(total, *parts)
