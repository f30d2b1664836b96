"""Mixup (Zhang et al., 2018)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks
from calib_jax._mixing import mix, random_partners
from calib_jax.augmentations import buckets as bucketing
from calib_jax.types import Augmentation, Batch, Context


def mixup(
    *, concentration: float = 1.0, per_example: bool = False, num_buckets: int = 5
) -> Augmentation:
    """Creates mixup, which blends each input and target with a random partner's.

    Partners come from the same device's shard. The partner's weight is
    `g = min(lambda, 1 - lambda)`, so `batch.labels` remains the dominant class. The partners'
    labels and weights are added to `batch.extras` as "minor_labels" and "minor_weights".

    Args:
      concentration: lambda is drawn from `Beta(concentration, concentration)`.
      per_example: whether to draw a lambda for each example, as AutoLabel does, instead of one for
        the whole batch.
      num_buckets: the number of buckets that g's range, 0 to 0.5, is split into.

    Returns:
      An `Augmentation`.

    Example:
      >>> mixup(num_buckets=2).bucket_names
      ('minor weight 0 to 0.25', 'minor weight 0.25 to 0.5')
    """
    _checks.number("concentration", concentration, above=0)
    _checks.boolean("per_example", per_example)
    _checks.integer("num_buckets", num_buckets, at_least=1)

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        size = len(batch.labels)
        partner_key, weight_key = jax.random.split(context.key)
        if bucket is None:
            key, shape = (weight_key, (size,)) if per_example else (context.shared_key, ())
            lam = jax.random.beta(key, concentration, concentration, shape)
            minor = jnp.broadcast_to(jnp.minimum(lam, 1 - lam), (size,))
            buckets = bucketing.bucket_of(2 * minor, num_buckets)
        else:
            buckets = bucketing.given_or_uniform(weight_key, bucket, size, num_buckets)
            minor = bucketing.distance_within(weight_key, buckets, num_buckets) / 2
        partners = random_partners(partner_key, batch.mask)
        return batch.replace(
            inputs=mix(batch.inputs[partners], batch.inputs, minor),
            targets=mix(batch.targets[partners], batch.targets, minor),
        ).with_extras(buckets=buckets, minor_labels=batch.labels[partners], minor_weights=minor)

    names = bucketing.range_names("minor weight", num_buckets, top=0.5)
    return Augmentation(num_buckets=num_buckets, apply=apply, bucket_names=names)
