"""AutoLabel's cheaper measurement: each validation image in one bucket an epoch.

A bucket then sees few images, and the ECE of few images is too high. So the sums are carried
from epoch to epoch, and an estimate of the remaining bias is taken off. That removes two fifths of
it at a true ECE of 0, and more above.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import special

from calib_jax.metrics.arrays import ratio, segment_sum
from calib_jax.metrics.bins import Bins, bin_index


class BucketSums(NamedTuple):
    """`[buckets, bins]` sums, as in `Bins`. `squares` estimates the variance of `gap`."""

    count: jax.Array  # type: ignore[assignment]
    correct: jax.Array
    gap: jax.Array
    squares: jax.Array

    @classmethod
    def zeros(cls, num_buckets: int, num_bins: int) -> "BucketSums":
        return cls(*(jnp.zeros((num_buckets, num_bins)) for _ in cls._fields))

    @property
    def bins(self) -> Bins:
        return Bins(self.count, self.correct, self.gap)

    def add(
        self, buckets: jax.Array, confidence: jax.Array, correct: jax.Array, mask: jax.Array
    ) -> "BucketSums":
        num_bins = self.count.shape[1]
        index = buckets * num_bins + bin_index(confidence, num_bins)
        gap = jnp.where(mask, confidence - correct, 0)
        found = (
            segment_sum(x, index, self.count.size) for x in (mask, correct & mask, gap, gap**2)
        )
        return BucketSums(
            *(old + new.reshape(old.shape) for old, new in zip(self, found, strict=True))
        )

    def carried_into(self, fresh: "BucketSums", carry: float) -> "BucketSums":
        weights = (carry, carry, carry, carry**2)
        return BucketSums(
            *(w * old + new for w, old, new in zip(weights, self, fresh, strict=True))
        )

    def debiased_ece(self) -> jax.Array:
        """Each bin's `abs(gap)`, less what its own noise would add to a true gap of that size."""
        size, deviation = abs(self.gap), jnp.sqrt(self.squares)
        z = ratio(size, deviation, empty=0)
        folded_mean = deviation * jnp.sqrt(2 / jnp.pi) * jnp.exp(-(z**2) / 2)
        folded_mean += size * special.erf(z / jnp.sqrt(2))
        return ratio(jnp.maximum((2 * size - folded_mean).sum(axis=-1), 0), self.count.sum(axis=-1))


def dealt_buckets(key: jax.Array, size: int, num_buckets: int) -> jax.Array:
    """As equal a share of a batch for each bucket as its size allows."""
    return (jax.random.randint(key, (), 0, num_buckets) + jnp.arange(size)) % num_buckets
