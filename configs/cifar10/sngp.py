"""SNGP, a spectral-normalised network with a Gaussian process as its head.

Data: CIFAR-10. Variants: standard, augmix.

Under uncertainty-baselines' recipe:

    python baselines/cifar/sngp.py --config=configs/cifar10/sngp.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar10", families.sngp(), words)
