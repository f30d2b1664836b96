"""Data augmentations whose strengths are grouped into buckets, as AutoLabel needs.

Pass the same augmentation to `methods.augmented` for a baseline, or to `methods.autolabel`.
Those that need inputs in [0, 1] refuse others. Under `jit`, they turn such an input into NaN.
"""

from calib_jax.augmentations.mixing import cutmix, mixup
from calib_jax.augmentations.policies import augmix, randaugment, trivialaugment
from calib_jax.augmentations.strengths import from_function, pgd

__all__ = ["augmix", "cutmix", "from_function", "mixup", "pgd", "randaugment", "trivialaugment"]
