"""Augmentations made of random image operations."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import images
from calib_jax._jax.mixing import mix, per_example
from calib_jax._utils import checks
from calib_jax.augmentations import buckets as bucketing
from calib_jax.images.boxes import random_boxes
from calib_jax.images.wide_operations import WIDE_OPERATIONS, apply_wide
from calib_jax.types import Augmentation, Batch, Context

_NUM_AUGMIX_OPERATIONS = images.OPERATIONS.index("color")
_NUM_STRENGTHS = 10
_NUM_WIDE_STRENGTHS = 31


def augmix(
    *, severity: float = 3.0, max_depth: int = 3, width: int = 1, num_weight_buckets: int = 5
) -> Augmentation:
    """Creates AugMix (Hendrycks et al., 2020), which computes `w * x + (1 - w) * chain(x)`.

    A chain is a sequence of d random image operations. The depth d is uniform on 1 to `max_depth`,
    and the weight w on [0, 1]. With one chain, the bucket is `(d - 1) * num_weight_buckets + ceil(w
    * num_weight_buckets) - 1`.

    Args:
      severity: each operation's level is drawn uniformly from [0.1, severity]. It is at most 10.
      max_depth: the largest number of operations in a chain.
      width: the number of chains, which are averaged with Dirichlet(1) weights. The AutoLabel paper
        uses 1, and the original AugMix 3. Each chain has its own depth, so with several chains the
        bucket depends on w alone.
      num_weight_buckets: the number of buckets that w's range is split into.

    Returns:
      An `Augmentation` for `[B, H, W, C]` images in [0, 1].

    Example:
      >>> augmix(max_depth=3, num_weight_buckets=5).num_buckets
      15
    """
    checks.number("severity", severity, at_least=0.1, at_most=10)
    checks.integer("max_depth", max_depth, at_least=1)
    checks.integer("width", width, at_least=1)
    checks.integer("num_weight_buckets", num_weight_buckets, at_least=1)
    names = bucketing.range_names("clean weight", num_weight_buckets)
    if width == 1:
        names = tuple(f"depth {d + 1}, {weights}" for d in range(max_depth) for weights in names)

    def one_chain(key: jax.Array, inputs: jax.Array, depths: jax.Array) -> jax.Array:
        operation, level, sign = jax.random.uniform(key, (3, len(inputs), max_depth))
        operations = (operation * _NUM_AUGMIX_OPERATIONS).astype(jnp.int32)
        levels = (0.1 + level * (severity - 0.1)) * jnp.where(sign < 0.5, -1, 1)
        return images.apply_chains(inputs, operations, levels, depths)

    def several_chains(key: jax.Array, inputs: jax.Array) -> jax.Array:
        depth_key, dirichlet_key, chain_key = jax.random.split(key, 3)
        depths = jax.random.randint(depth_key, (len(inputs) * width,), 1, max_depth + 1)
        chains = one_chain(chain_key, jnp.repeat(inputs, width, axis=0), depths)
        chains = chains.reshape(len(inputs), width, *inputs.shape[1:])
        # The gaps between sorted uniform draws are Dirichlet(1).
        cuts = jnp.sort(jax.random.uniform(dirichlet_key, (len(inputs), width - 1)))
        return (per_example(jnp.diff(cuts, prepend=0, append=1), chains) * chains).sum(axis=1)

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        bucket_key, weight_key, chain_key = jax.random.split(context.key, 3)
        buckets = bucketing.given_or_uniform(bucket_key, bucket, len(batch.labels), len(names))
        extra_depths, weight_buckets = jnp.divmod(buckets, num_weight_buckets)
        weights = bucketing.distance_within(weight_key, weight_buckets, num_weight_buckets)
        if width == 1:
            augmented = one_chain(chain_key, batch.inputs, extra_depths + 1)
        else:
            augmented = several_chains(chain_key, batch.inputs)
        inputs = mix(batch.inputs, augmented, weights)
        return batch.replace(inputs=inputs).with_extras(buckets=buckets)

    return Augmentation(
        num_buckets=len(names), apply=apply, bucket_names=names, needs=("unit_range",)
    )


def randaugment() -> Augmentation:
    """Creates a form of RandAugment (Cubuk et al., 2020) that applies one operation to an image.

    The operation is one of the ten in `calib_jax.images.OPERATIONS`, and its strength is an integer
    from 1 to 10. The bucket is `10 * operation + strength - 1`.

    Returns:
      An `Augmentation` with 100 buckets, for `[B, H, W, C]` images in [0, 1].
    """
    names = tuple(f"{name} {s + 1}" for name in images.OPERATIONS for s in range(_NUM_STRENGTHS))

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        bucket_key, sign_key = jax.random.split(context.key)
        buckets = bucketing.given_or_uniform(bucket_key, bucket, len(batch.labels), len(names))
        operations, strengths = jnp.divmod(buckets[:, None], _NUM_STRENGTHS)
        levels = (strengths + 1) * jax.random.rademacher(sign_key, strengths.shape, jnp.float32)
        inputs = images.apply_chains(batch.inputs, operations, levels, jnp.ones_like(buckets))
        return batch.replace(inputs=inputs).with_extras(buckets=buckets)

    return Augmentation(
        num_buckets=len(names), apply=apply, bucket_names=names, needs=("unit_range",)
    )


def trivialaugment(
    *, cutout: float = 0.5, num_strength_buckets: int = 3, all_operations: bool = False
) -> Augmentation:
    """Creates TrivialAugment (Mueller and Hutter, 2021): one operation, at one of 31 strengths.

    Both are drawn uniformly for each image, from the paper's wide ranges. The bucket is
    `num_strength_buckets * operation + strength bucket`.

    Args:
      cutout: afterwards a random box is made grey. This is its side, as a fraction of the image's.
      num_strength_buckets: the number of buckets that each operation's strengths are split into.
      all_operations: whether to include contrast, brightness and sharpness, as the paper does. The
        test corruptions overlap those, so results under corruption would look too good.

    Returns:
      An `Augmentation` for `[B, H, W, C]` images in [0, 1].

    Example:
      >>> trivialaugment().num_buckets, trivialaugment(all_operations=True).num_buckets
      (33, 42)
    """
    checks.number("cutout", cutout, at_least=0, at_most=1)
    checks.integer("num_strength_buckets", num_strength_buckets, at_least=1, at_most=31)
    checks.boolean("all_operations", all_operations)
    used = WIDE_OPERATIONS[: None if all_operations else WIDE_OPERATIONS.index("contrast")]
    ranges = bucketing.range_names("strength", num_strength_buckets)
    names = tuple(f"{operation}, {strengths}" for operation in used for strengths in ranges)

    def apply(context: Context, batch: Batch, bucket: ArrayLike | None = None) -> Batch:
        bucket_key, strength_key, sign_key, box_key = jax.random.split(context.key, 4)
        buckets = bucketing.given_or_uniform(bucket_key, bucket, len(batch.labels), len(names))
        operations, strength_buckets = jnp.divmod(buckets, num_strength_buckets)
        distances = bucketing.distance_within(strength_key, strength_buckets, num_strength_buckets)
        strengths = bucketing.bucket_of(distances, _NUM_WIDE_STRENGTHS) / (_NUM_WIDE_STRENGTHS - 1)
        signs = jax.random.rademacher(sign_key, strengths.shape, jnp.float32)
        inputs = apply_wide(batch.inputs, operations, signs * strengths)
        boxes = random_boxes(box_key, jnp.full(len(inputs), cutout), *inputs.shape[1:3])
        return batch.replace(inputs=jnp.where(boxes, 0.5, inputs)).with_extras(buckets=buckets)

    return Augmentation(
        num_buckets=len(names), apply=apply, bucket_names=names, needs=("unit_range",)
    )
