"""The last passes over the data, which prepare trained weights for prediction."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from calib_jax._jax import placement
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.evaluation.passes import Pass
from calib_jax.models.family import family_of
from calib_jax.models.forward_pass import Variables
from calib_jax.training.loop import Loop
from calib_jax.training.state import TrainState
from calib_jax.types import Batch

_CHUNK_BYTES = 2**24  # of inputs; it bounds the memory of what is recorded for them


class Finisher:
    """Each pass may be stopped, and none changes the loop's state."""

    def __init__(self, loop: Loop, held_out: HeldOut, *, is_swa: bool):
        self._loop, self._held_out, self._mesh = loop, held_out, held_out.data.mesh
        self._is_swa, self._family = is_swa, family_of(held_out.classifier.model)
        self._passes: dict[str, Pass] = {}
        self._batch_statistics = placement.jit(self._statistics_of_one_batch)

    def finish(self, variables: Variables, *, is_average: bool = True) -> Variables | None:
        """Returns a finished copy on the devices, or None if these weights need no last pass."""
        changes = {}
        if self._is_swa and is_average and "batch_stats" in variables:
            changes["batch_stats"] = self._mean_statistics(variables)
        changes |= self._family.finish(variables | changes, self)
        if not changes:
            return None
        return placement.replicate(placement.to_host(variables | changes), self._mesh)

    def record(self, variables: Variables, name: str, split: str) -> Iterator[np.ndarray]:
        held_out, variables = self._held_out, placement.replicate(variables, self._mesh)
        if name not in self._passes:
            output = functools.partial(held_out.classifier.recorded, name=name)
            self._passes[name] = Pass(output, self._mesh)
        for chunk in held_out.data.splits[split].chunks(_CHUNK_BYTES):
            yield self._passes[name](variables, held_out.batches(chunk))

    def labels(self, split: str) -> np.ndarray:
        return self._held_out.data.splits[split].labels

    def _mean_statistics(self, variables: Variables) -> Any:
        """The mean over the latest epoch's batches, each prepared as the method prepares it."""
        state, source = self._loop.state.with_variables(variables), self._loop.source
        steps = range(int(state.step) - source.order.steps_per_epoch, int(state.step))

        def each_batch() -> Iterator[Any]:
            for step in steps:
                self._held_out.stop.check()
                yield self._batch_statistics(state, source.batch(step), np.int32(step))

        total = jax.tree.map(lambda x: np.zeros(x.shape), variables["batch_stats"])
        for statistics in placement.prefetched(each_batch()):
            total = jax.tree.map(np.add, total, statistics)
        return jax.tree.map(
            lambda x, old: (x / len(steps)).astype(old.dtype), total, variables["batch_stats"]
        )

    def _statistics_of_one_batch(self, state: TrainState, batch: Batch, step: jax.Array) -> Any:
        """A training step, of which the compiler keeps only the forward pass."""
        with nn.intercept_methods(_without_momentum):
            state, _ = self._loop.make_step()(state.replace(step=step), batch)
        return state.model_state["batch_stats"]


def _without_momentum(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    if isinstance(context.module, nn.BatchNorm):
        # The layer is a copy that lives for this call alone.
        object.__setattr__(context.module, "momentum", 0.0)
    return call(*args, **kwargs)
