"""Augmentations whose distance is a single strength."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks, attacks
from calib_jax.augmentations import buckets as bucketing
from calib_jax.errors import InputError
from calib_jax.types import Augmentation, Batch, Context


def from_function(
    function: Callable[[jax.Array, jax.Array, jax.Array], jax.Array],
    *,
    max_strength: float = 1.0,
    num_buckets: int = 5,
) -> Augmentation:
    """Makes an augmentation of `function(key, inputs, strength) -> inputs`.

    `strength` has shape `[B]`, and is uniform on 0 to `max_strength`. The inputs need not be
    images. This goes beyond the AutoLabel paper.
    """
    _checks.number("max_strength", max_strength, above=0)

    def change(context: Context, batch: Batch, shares: jax.Array) -> jax.Array:
        inputs = function(context.key, batch.inputs, shares * max_strength)
        if inputs.shape != batch.inputs.shape:
            raise InputError(
                f"The augmentation turned shape {batch.inputs.shape} into {inputs.shape}. Its "
                "strength has one entry for each example: give it axes to match the inputs."
            )
        return inputs

    return _by_strength(change, num_buckets, "strength", max_strength)


def pgd(
    *,
    eps: float = 0.01,
    uniform_eps: bool = False,
    num_steps: int = 10,
    step_fraction: float = 0.25,
    num_buckets: int = 10,
) -> Augmentation:
    """Adversarial examples from `calib_jax.attacks.pgd`, against `context.predict`.

    Args:
      uniform_eps: draw each example's radius from 0 to `eps`, as AutoLabel and the "multiple eps"
        baseline do, instead of always using `eps`.
    """
    _checks.number("eps", eps, at_least=0, at_most=1)
    _checks.boolean("uniform_eps", uniform_eps)
    _checks.integer("num_steps", num_steps, at_least=1)
    _checks.number("step_fraction", step_fraction, above=0)

    def change(context: Context, batch: Batch, shares: jax.Array) -> jax.Array:
        return attacks.pgd(
            context.key,
            context.predict,
            batch.inputs,
            batch.labels,
            shares * eps,
            num_steps=num_steps,
            step_fraction=step_fraction,
        )

    attack = _by_strength(change, num_buckets, "eps", eps, train_at_top=not uniform_eps)
    return attack.replace(needs=("unit_range",))


def _by_strength(
    change: Callable[[Context, Batch, jax.Array], jax.Array],
    num_buckets: int,
    symbol: str,
    top: float,
    train_at_top: bool = False,
) -> Augmentation:
    """`change` gets each example's strength as a share of `top`."""
    _checks.integer("num_buckets", num_buckets, at_least=1)

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        bucket_key, share_key, key = jax.random.split(context.key, 3)
        at_top = train_at_top and bucket is None
        wanted = num_buckets - 1 if at_top else bucket
        buckets = bucketing.given_or_uniform(bucket_key, wanted, len(batch.labels), num_buckets)
        shares = bucketing.distance_within(share_key, buckets, num_buckets)
        inputs = change(
            context.replace(key=key), batch, jnp.ones_like(shares) if at_top else shares
        )
        return batch.replace(inputs=inputs).with_extras(buckets=buckets)

    names = bucketing.range_names(symbol, num_buckets, top)
    return Augmentation(num_buckets=num_buckets, apply=apply, bucket_names=names)
