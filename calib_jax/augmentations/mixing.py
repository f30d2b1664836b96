"""Augmentations that mix two examples: mixup (Zhang et al., 2018) and CutMix."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax._jax.image_checks import require_channels_last, require_floats
from calib_jax._jax.mixing import mix, random_partners
from calib_jax._utils import checks
from calib_jax.augmentations import buckets as bucketing
from calib_jax.images.boxes import random_boxes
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
    checks.number("concentration", concentration, above=0)
    checks.boolean("per_example", per_example)
    checks.integer("num_buckets", num_buckets, at_least=1)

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


def cutmix(
    *,
    concentration: float = 1.0,
    probability: float = 0.5,
    per_example: bool = False,
    num_buckets: int = 5,
) -> Augmentation:
    """Creates CutMix (Yun et al., 2019), which pastes a box from a random partner into each image.

    Targets are mixed by the area that the box really covers, after clipping. If that is over half,
    the two images swap places, so `batch.labels` remains the dominant class. `batch.extras` gains
    "minor_labels" and "minor_weights", as for `mixup`.

    Args:
      concentration: the box's area before clipping is drawn from `Beta(concentration,
        concentration)`.
      probability: the chance of pasting a box at all.
      per_example: whether to draw a box for each example, instead of one for the whole batch.
      num_buckets: the number of buckets that the partner's area, 0 to 0.5, is split into.

    Returns:
      An `Augmentation` for `[B, H, W, C]` images.
    """
    checks.number("concentration", concentration, above=0)
    checks.number("probability", probability, at_least=0, at_most=1)
    checks.boolean("per_example", per_example)
    checks.integer("num_buckets", num_buckets, at_least=1)

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        require_channels_last(batch.inputs)
        require_floats(batch.inputs)
        size, height, width, _ = batch.inputs.shape
        partner_key, own_key = jax.random.split(context.key)
        has_own_box = per_example or bucket is not None
        key, count = (own_key, size) if has_own_box else (context.shared_key, 1)
        area_key, chance_key, place_key = jax.random.split(key, 3)
        if bucket is None:
            areas = jax.random.beta(area_key, concentration, concentration, (count,))
            areas *= jax.random.bernoulli(chance_key, probability, (count,))
        else:
            buckets = bucketing.given_or_uniform(area_key, bucket, size, num_buckets)
            areas = bucketing.distance_within(area_key, buckets, num_buckets) / 2
        pasted = random_boxes(place_key, jnp.sqrt(areas), height, width, inside=bucket is not None)
        pasted ^= pasted.mean(axis=(1, 2), keepdims=True) > 0.5
        minor = jnp.broadcast_to(pasted.mean(axis=(1, 2, 3)), (size,))
        if bucket is None:
            buckets = bucketing.bucket_of(2 * minor, num_buckets)
        partners = random_partners(partner_key, batch.mask)
        return batch.replace(
            inputs=jnp.where(pasted, batch.inputs[partners], batch.inputs),
            targets=mix(batch.targets[partners], batch.targets, minor),
        ).with_extras(buckets=buckets, minor_labels=batch.labels[partners], minor_weights=minor)

    names = bucketing.range_names("pasted area", num_buckets, top=0.5)
    return Augmentation(num_buckets=num_buckets, apply=apply, bucket_names=names)
