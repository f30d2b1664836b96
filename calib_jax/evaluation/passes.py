"""Passes every example of a split through a compiled function, exactly once."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from calib_jax._jax import placement
from calib_jax._jax.placement import AXIS, REPLICATED, SHARDED
from calib_jax._jax.random_keys import device_key, step_key
from calib_jax.attacks import Predict
from calib_jax.data.sources import BatchGroup
from calib_jax.models.forward_pass import Variables
from calib_jax.types import Batch

PerExample = Callable[[jax.Array, Predict, Batch, Any], Any]


def _on_inputs(key: jax.Array, predict: Predict, batch: Batch, shared: Any) -> jax.Array:
    return predict(batch.inputs)


def on_the_host(output: Callable[..., Any], variables: Variables, batches: Iterable[Batch]) -> Any:
    """As a `Pass` of `output`, for a model outside JAX. It never sees the padding."""
    results = [
        jax.device_get(output(variables, np.asarray(batch.inputs)[np.asarray(batch.mask)]))
        for batch in batches
    ]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)


class Pass:
    """Maps `function(key, predict, batch, shared)` over batches. By default, `predict`'s values.

    `predict(inputs)` is `output(variables, inputs)`, such as a classifier's `logits`.
    """

    def __init__(self, output: Callable[..., Any], mesh: Mesh, function: PerExample = _on_inputs):
        def run(variables: Variables, batch: Batch, index: jax.Array, shared: Any) -> Any:
            key = device_key(step_key(0, index, "evaluation"), AXIS)
            values = function(key, functools.partial(output, variables), batch, shared)
            return jax.lax.all_gather((values, batch.mask), AXIS, tiled=True)

        mapped = placement.over_shards(run, mesh, (REPLICATED, SHARDED, REPLICATED, REPLICATED))

        def run_any(variables: Variables, batch: Any, index: jax.Array, shared: Any) -> Any:
            if not isinstance(batch, BatchGroup):
                return mapped(variables, batch, index, shared)
            stacked = batch.map(lambda one, index: mapped(variables, one, index, shared))
            return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), stacked)

        self._run = placement.jit(run_any)

    def __call__(
        self, variables: Variables, batches: Iterable[Batch | BatchGroup], shared: Any = None
    ) -> Any:
        """The function's `[B, ...]` results as NumPy arrays, joined and without the padding."""
        results = placement.prefetched(
            self._run(variables, batch, np.int32(index), shared)
            for index, batch in enumerate(batches)
        )
        values, mask = jax.tree.map(lambda *leaves: np.concatenate(leaves), *results)
        return jax.tree.map(lambda array: array[mask], values)
