"""Keeps an average of the network's variables beside those that are trained."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from calib_jax.config.sections import AveragingConfig
from calib_jax.training.state import TrainState
from calib_jax.types import Batch, Info

Step = Callable[[TrainState, Batch], tuple[TrainState, Info]]


def with_averaging(step: Step, config: AveragingConfig, steps_per_epoch: int) -> Step:
    """Updates the average after each step. BatchNorm's statistics are in it."""

    def weight_of_latest(state: TrainState) -> jax.Array:
        if config.name == "ema":
            # The decay starts low, so that a short run forgets its initial weights.
            return 1 - jnp.minimum(config.decay, (1 + state.step) / (10 + state.step))
        epochs_done, steps_since = jnp.divmod(state.step + 1, steps_per_epoch)
        count = epochs_done - epochs_before_swa(config, state.num_steps // steps_per_epoch)
        return jnp.where(steps_since == 0, 1 / jnp.maximum(count, 1), 0)

    @functools.wraps(step)
    def averaging_step(state: TrainState, batch: Batch) -> tuple[TrainState, Info]:
        weight = weight_of_latest(state)
        state, info = step(state, batch)

        def blend(average: jax.Array, new: jax.Array) -> jax.Array:
            if not jnp.issubdtype(new.dtype, jnp.floating):
                return new
            return (average + weight * (new - average)).astype(new.dtype)

        averaged = jax.tree.map(blend, state.averaged_variables, state.variables)
        return state.replace(averaged_variables=averaged), info

    return averaging_step if config.name else step


def epochs_before_swa(config: AveragingConfig, num_epochs: int | jax.Array) -> jax.Array:
    """SWA averages the ends of all later epochs, and so at least the last."""
    return jnp.minimum(jnp.round(config.start_fraction * num_epochs), num_epochs - 1).astype(int)
