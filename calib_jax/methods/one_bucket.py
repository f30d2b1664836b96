"""AutoLabel's cheaper measurement, which puts each validation image in one bucket per epoch.

Each bucket then sees few images, and the ECE of a small sample is biased upward. To compensate, the
sums are accumulated over epochs with exponential decay, and an estimate of the remaining bias is
subtracted. That removes two fifths of the bias when the true ECE is 0, and more when it is higher.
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
        batch_sums = (
            segment_sum(x, index, self.count.size) for x in (mask, correct & mask, gap, gap**2)
        )
        return BucketSums(
            *(old + new.reshape(old.shape) for old, new in zip(self, batch_sums, strict=True))
        )

    def decay_and_add(self, latest: "BucketSums", carry: float) -> "BucketSums":
        """Multiplies these sums by `carry` (the variances by its square), and adds the latest."""
        weights = (carry, carry, carry, carry**2)
        return BucketSums(
            *(w * old + new for w, old, new in zip(weights, self, latest, strict=True))
        )

    def debiased_ece(self) -> jax.Array:
        """Computes each bucket's ECE, subtracting from each bin's `abs(gap)` its estimated bias."""
        size, deviation = abs(self.gap), jnp.sqrt(self.squares)
        z = ratio(size, deviation, empty=0)
        folded_mean = deviation * jnp.sqrt(2 / jnp.pi) * jnp.exp(-(z**2) / 2)
        folded_mean += size * special.erf(z / jnp.sqrt(2))
        return ratio(jnp.maximum((2 * size - folded_mean).sum(axis=-1), 0), self.count.sum(axis=-1))
