"""Mixup and its ablations.

Data: Tiny-ImageNet. Variants: standard, dt, to, sc, io, regmixup, cutmix.

Under the MIT paper's recipe:

    python baselines/tiny_imagenet/mixup.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("tiny_imagenet", families.mixup(), words)
