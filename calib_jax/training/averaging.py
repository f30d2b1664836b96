"""Keeps a running average of the network's variables beside those that are trained."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from calib_jax.config.sections import AveragingConfig
from calib_jax.training.state import TrainState
from calib_jax.types import Batch, Info

Step = Callable[[TrainState, Batch], tuple[TrainState, Info]]


def with_averaging(step: Step, config: AveragingConfig) -> Step:
    """Updates an exponential moving average after each step. BatchNorm's statistics are in it."""

    @functools.wraps(step)
    def averaging_step(state: TrainState, batch: Batch) -> tuple[TrainState, Info]:
        # The decay starts low, so that a short run forgets its initial weights.
        decay = jnp.minimum(config.decay, (1 + state.step) / (10 + state.step))
        state, info = step(state, batch)

        def blend(average: jax.Array, new: jax.Array) -> jax.Array:
            if not jnp.issubdtype(new.dtype, jnp.floating):
                return new
            return (average + (1 - decay) * (new - average)).astype(new.dtype)

        averaged = jax.tree.map(blend, state.averaged_variables, state.variables)
        return state.replace(averaged_variables=averaged), info

    return averaging_step if config.name else step
