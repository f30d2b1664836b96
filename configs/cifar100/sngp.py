"""SNGP, a spectral-normalised network with a Gaussian process as its head.

Data: CIFAR-100. Variants: standard, augmix.

Under uncertainty-baselines' recipe:

    python baselines/cifar/sngp.py --config=configs/cifar100/sngp.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar100", families.sngp(published_rate=0.08), words)
