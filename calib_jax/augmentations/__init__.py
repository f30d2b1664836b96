"""Augmentations with distance buckets. One object feeds a baseline and its AutoLabel version."""

from calib_jax.augmentations.mixing import mixup
from calib_jax.augmentations.policies import augmix, randaugment
from calib_jax.augmentations.strengths import from_function, pgd

__all__ = ["augmix", "from_function", "mixup", "pgd", "randaugment"]
