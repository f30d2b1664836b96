"""Mixup, its ablations, RegMixup and CutMix.

Data: CIFAR-100. Variants: standard, dt, to, sc, io, regmixup, cutmix.

Under the MIT paper's recipe:

    python baselines/cifar/mixup.py --config=configs/cifar100/mixup.py:resnet \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar100", families.mixup(), words)
