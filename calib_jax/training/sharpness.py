"""Sharpness-aware minimisation, SAM (Foret et al., 2021)."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax

Loss = Callable[[Any], tuple[jax.Array, Any]]  # of the network's and the method's parameters


def sharpness_aware(loss: Loss, rho: float, axis_name: str | None, frozen: Collection[str]) -> Loss:
    """The loss at a distance `rho` uphill, with the further results of the first pass.

    Each slice of each device climbs its own gradient. `frozen` parts of the network stay in place.
    """

    def loss_uphill(trained: Any) -> tuple[jax.Array, Any]:
        start = jax.lax.stop_gradient(trained)
        if axis_name is not None:  # shard_map would otherwise sum this gradient over the devices
            start = jax.lax.pcast(start, axis_name, to="varying")
        (network, own), results = jax.grad(loss, has_aux=True)(start)
        if frozen:
            network = {**network, **{x: optax.tree.zeros_like(network[x]) for x in frozen}}
        scale = rho / jnp.maximum(optax.tree.norm((network, own)), 1e-12)
        return loss(optax.tree.add_scale(trained, scale, (network, own)))[0], results

    return loss_uphill if rho else loss
