"""Augmentations that are controlled by a single number, their strength."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import attacks
from calib_jax._utils import checks
from calib_jax.augmentations import buckets as bucketing
from calib_jax.errors import InputError
from calib_jax.types import Augmentation, Batch, Context


def from_function(
    function: Callable[[jax.Array, jax.Array, jax.Array], jax.Array],
    *,
    max_strength: float = 1.0,
    num_buckets: int = 5,
) -> Augmentation:
    """Creates an augmentation from your own function. The inputs need not be images.

    This is our extension of the AutoLabel paper.

    Args:
      function: `(key, inputs, strength) -> inputs`, where `strength` has shape `[B]`. It must
        preserve the shape of the `[B, ...]` inputs.
      max_strength: each example's strength is drawn uniformly from 0 to this.
      num_buckets: the number of buckets that the range of strengths is split into.

    Returns:
      An `Augmentation`.

    Example:
      >>> def add_noise(key, x, strength):  # x is [B, D]
      ...     return x + strength[:, None] * jax.random.normal(key, x.shape)
      >>> from_function(add_noise, num_buckets=2).bucket_names
      ('strength 0 to 0.5', 'strength 0.5 to 1')
    """
    checks.number("max_strength", max_strength, above=0)

    def transform(context: Context, batch: Batch, fractions: jax.Array) -> jax.Array:
        inputs = function(context.key, batch.inputs, fractions * max_strength)
        if inputs.shape != batch.inputs.shape:
            raise InputError(
                f"The augmentation turned shape {batch.inputs.shape} into {inputs.shape}. Its "
                "strength has one entry for each example: add axes to it so that it broadcasts "
                "against the inputs."
            )
        return inputs

    return _by_strength(transform, num_buckets, "strength", max_strength)


def pgd(
    *,
    eps: float = 0.01,
    uniform_eps: bool = False,
    num_steps: int = 10,
    step_fraction: float = 0.25,
    num_buckets: int = 10,
) -> Augmentation:
    """Creates an augmentation that attacks `context.predict` with `calib_jax.attacks.pgd`.

    Args:
      eps: the radius of the L-infinity ball.
      uniform_eps: whether to draw each example's radius uniformly from 0 to `eps`, as AutoLabel and
        the "multiple eps" baseline do, instead of always using `eps`.
      num_steps: the number of attack steps.
      step_fraction: the size of a step, as a fraction of each example's radius.
      num_buckets: the number of buckets that the range of radii is split into.

    Returns:
      An `Augmentation` for inputs in [0, 1].
    """
    checks.number("eps", eps, at_least=0, at_most=1)
    checks.boolean("uniform_eps", uniform_eps)
    checks.integer("num_steps", num_steps, at_least=1)
    checks.number("step_fraction", step_fraction, above=0)

    def transform(context: Context, batch: Batch, fractions: jax.Array) -> jax.Array:
        return attacks.pgd(
            context.key,
            context.predict,
            batch.inputs,
            batch.labels,
            fractions * eps,
            num_steps=num_steps,
            step_fraction=step_fraction,
        )

    attack = _by_strength(transform, num_buckets, "eps", eps, train_at_max=not uniform_eps)
    return attack.replace(needs=("unit_range",))


def _by_strength(
    transform: Callable[[Context, Batch, jax.Array], jax.Array],
    num_buckets: int,
    symbol: str,
    upper_limit: float,
    train_at_max: bool = False,
) -> Augmentation:
    """Builds an augmentation whose `transform` takes strengths as fractions of `upper_limit`."""
    checks.integer("num_buckets", num_buckets, at_least=1)

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        bucket_key, fraction_key, key = jax.random.split(context.key, 3)
        at_max = train_at_max and bucket is None
        requested = num_buckets - 1 if at_max else bucket
        buckets = bucketing.given_or_uniform(bucket_key, requested, len(batch.labels), num_buckets)
        fractions = bucketing.distance_within(fraction_key, buckets, num_buckets)
        inputs = transform(
            context.replace(key=key), batch, jnp.ones_like(fractions) if at_max else fractions
        )
        return batch.replace(inputs=inputs).with_extras(buckets=buckets)

    names = bucketing.range_names(symbol, num_buckets, upper_limit)
    return Augmentation(num_buckets=num_buckets, apply=apply, bucket_names=names)
