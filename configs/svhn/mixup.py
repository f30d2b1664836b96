"""Mixup and its ablations.

Data: SVHN. Variants: standard, dt, to, sc, io, regmixup, cutmix.

Under the MIT paper's recipe:

    python baselines/svhn/mixup.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("svhn", families.mixup(), words)
