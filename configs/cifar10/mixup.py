"""Mixup, its ablations, RegMixup and CutMix.

Data: CIFAR-10. Variants: standard, dt, to, sc, io, regmixup, cutmix.

Under the MIT paper's recipe:

    python baselines/cifar/mixup.py --config=configs/cifar10/mixup.py:resnet \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar10", families.mixup(), words)
