"""AugMix, with one-hot labels.

Data: CIFAR-100. Variants: standard.

Under the AutoLabel paper's recipe:

    python baselines/cifar/augmix.py --config=configs/cifar100/augmix.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar100", families.augmix(), words)
