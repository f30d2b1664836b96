"""Calls any Linen classifier, ours or a user's, in one go or stage by stage."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax.types import Stage

Variables = dict[str, Any]


def predict(
    model: nn.Module, variables: Variables, inputs: jax.Array, rngs: Any = None
) -> jax.Array:
    """Logits in evaluation mode, in float32 or wider."""
    logits: Any = model.apply(variables, inputs, train=False, rngs=rngs)
    return logits.astype(jnp.promote_types(logits.dtype, jnp.float32))


class TrainingPass:
    """A model's stages in training mode, for one evaluation of a loss.

    Each call is an `apply` of its own, so that equal keys give equal dropout masks, and hands its
    updated `model_state` (BatchNorm's statistics) to the next.
    """

    def __init__(self, model: nn.Module, params: Any, model_state: Variables, key: jax.Array):
        self.model_state = model_state
        self._model, self._params, self._key = model, params, key
        self._calls = 0
        count = count_stages(model, {"params": params, **model_state})
        self.stages: list[Stage] = [functools.partial(self._call, i) for i in range(count)]

    def _call(self, index: int, x: Any, key: jax.Array | None = None) -> Any:
        self._calls += 1
        if key is None:
            key = jax.random.fold_in(self._key, self._calls)
        output, updated = self._model.apply(
            {"params": self._params, **self.model_state},
            method=lambda model: _stages(model)[index](x, train=True),
            mutable=list(self.model_state),
            # Flax falls back on the "params" stream for any other that a layer asks for.
            rngs={"params": key, "dropout": key},
        )
        self.model_state = {**self.model_state, **updated}
        return output


def count_stages(model: nn.Module, variables: Variables) -> int:
    counts = []

    def count(variables: Variables) -> None:
        counts.append(model.apply(variables, method=lambda bound: len(_stages(bound))))

    jax.eval_shape(count, variables)  # so that `variables` may be mere shapes
    return counts[0]  # type: ignore[return-value]


def _stages(bound_model: nn.Module) -> Any:
    """The model's own `stages` if they are callables, else the model as a single stage."""
    stages = getattr(bound_model, "stages", None)
    is_staged = isinstance(stages, list | tuple) and stages and all(map(callable, stages))
    return stages if is_staged else [bound_model]
