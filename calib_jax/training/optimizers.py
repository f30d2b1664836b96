"""The optimisers and learning-rate schedules that a config can name."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from calib_jax import _checks

SCHEDULES = ("step", "cosine", "constant")


def sgd(
    learning_rate: optax.Schedule,
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> optax.GradientTransformation:
    """SGD with coupled decay: `weight_decay * parameter` joins every parameter's gradient."""
    _check(momentum, nesterov, weight_decay)
    return optax.chain(
        optax.add_decayed_weights(weight_decay), optax.sgd(learning_rate, momentum, nesterov)
    )


def adamw(
    learning_rate: optax.Schedule,
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> optax.GradientTransformation:
    """AdamW with `momentum` as its first beta. `nesterov` belongs to SGD, and has no effect."""
    _check(momentum, nesterov, weight_decay)
    return optax.adamw(learning_rate, b1=momentum, weight_decay=weight_decay)


def _check(momentum: float, nesterov: bool, weight_decay: float) -> None:
    _checks.number("momentum", momentum, at_least=0, below=1)
    _checks.boolean("nesterov", nesterov)
    _checks.number("weight_decay", weight_decay, at_least=0)


def make_schedule(
    name: str,
    peak: float,
    num_steps: int,
    *,
    warmup_steps: int,
    decay_fractions: Sequence[float],
    decay_factor: float,
) -> optax.Schedule:
    """A linear warm-up to `peak`, then a cosine to 0, or drops at fractions of the run."""

    def schedule(step: jax.Array) -> jax.Array:
        rate = peak * jnp.minimum((step + 1) / max(warmup_steps, 1), 1)
        if name == "cosine":
            progress = jnp.clip((step - warmup_steps) / max(num_steps - warmup_steps, 1), 0, 1)
            return rate * (1 + jnp.cos(jnp.pi * progress)) / 2
        if name == "step":
            return rate * decay_factor ** sum(step >= round(f * num_steps) for f in decay_fractions)
        return rate

    return schedule
