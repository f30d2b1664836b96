"""Mixup and its ablations.

Data: ImageNet. Variants: standard, dt, to, sc, io, regmixup, cutmix.

Under the AutoLabel paper's recipe:

    python baselines/imagenet/mixup.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("imagenet", families.mixup(), words)
