"""Augmentations made of random image operations."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks, images
from calib_jax._mixing import mix
from calib_jax.augmentations import buckets as bucketing
from calib_jax.types import Augmentation, Batch, Context

_NUM_AUGMIX_OPERATIONS = 9


def augmix(
    *, severity: float = 3.0, max_depth: int = 3, num_weight_buckets: int = 5
) -> Augmentation:
    """AugMix (Hendrycks et al., 2020) with one chain: `w * x + (1 - w) * chain(x)`.

    The chain's depth d is uniform on 1 to `max_depth`, and w on [0, 1]. The bucket is
    `(d - 1) * num_weight_buckets + ceil(w * num_weight_buckets) - 1`.

    Args:
      severity: each operation's level is uniform on [0.1, severity], of at most 10.
    """
    _checks.number("severity", severity, at_least=0.1, at_most=10)
    _checks.integer("max_depth", max_depth, at_least=1)
    _checks.integer("num_weight_buckets", num_weight_buckets, at_least=1)
    num_buckets = max_depth * num_weight_buckets

    def chains(key: jax.Array, inputs: jax.Array, depths: jax.Array) -> jax.Array:
        operation, level, sign = jax.random.uniform(key, (3, len(inputs), max_depth))
        operations = (operation * _NUM_AUGMIX_OPERATIONS).astype(jnp.int32)
        levels = (0.1 + level * (severity - 0.1)) * jnp.where(sign < 0.5, -1, 1)
        return images.apply_chains(inputs, operations, levels, depths)

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        bucket_key, weight_key, chain_key = jax.random.split(context.key, 3)
        buckets = bucketing.given_or_uniform(bucket_key, bucket, len(batch.labels), num_buckets)
        extra_depths, weight_buckets = jnp.divmod(buckets, num_weight_buckets)
        weights = bucketing.distance_within(weight_key, weight_buckets, num_weight_buckets)
        changed = chains(chain_key, batch.inputs, extra_depths + 1)
        return batch.replace(inputs=mix(batch.inputs, changed, weights)).with_extras(
            buckets=buckets
        )

    names = tuple(
        f"depth {depth + 1}, {weights}"
        for depth in range(max_depth)
        for weights in bucketing.range_names("clean weight", num_weight_buckets)
    )
    return Augmentation(num_buckets=num_buckets, apply=apply, bucket_names=names)
