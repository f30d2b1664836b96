"""Equal-width buckets over an augmentation's strength, or distance, scaled to run from 0 to 1."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def bucket_of(distance: jax.Array, num_buckets: int) -> jax.Array:
    """Returns each distance's `(lo, hi]` bucket. A distance of exactly 0 is in the first."""
    return jnp.clip(jnp.ceil(distance * num_buckets).astype(jnp.int32) - 1, 0, num_buckets - 1)


def given_or_uniform(
    key: jax.Array, bucket: ArrayLike | None, size: int, num_buckets: int
) -> jax.Array:
    """Returns `[size]` buckets: the given `bucket`, or uniform random ones if it is None."""
    if bucket is None:
        return jax.random.randint(key, (size,), 0, num_buckets)
    return jnp.broadcast_to(jnp.asarray(bucket, jnp.int32), (size,))


def distance_within(key: jax.Array, buckets: jax.Array, num_buckets: int) -> jax.Array:
    """Draws a distance uniformly from inside each example's bucket."""
    return (buckets + 1 - jax.random.uniform(key, buckets.shape)) / num_buckets


def range_names(symbol: str, num_buckets: int, top: float = 1.0) -> tuple[str, ...]:
    """Returns a label for each bucket, such as "eps 0 to 0.001"."""
    width = top / num_buckets
    return tuple(f"{symbol} {i * width:.3g} to {(i + 1) * width:.3g}" for i in range(num_buckets))
