"""Augmentations with distance buckets. One object feeds a baseline and its AutoLabel version."""

from calib_jax.augmentations.mixing import mixup
from calib_jax.augmentations.policies import augmix

__all__ = ["augmix", "mixup"]
