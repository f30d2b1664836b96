"""Adversarial training, with fixed labels.

Data: CIFAR-100. Variants: standard, label_smoothing, multi_eps, ccat.

Under the AutoLabel paper's recipe:

    python baselines/cifar/adversarial.py --config=configs/cifar100/adversarial.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar100", families.adversarial(), words)
