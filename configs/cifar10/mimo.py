"""MIMO, a network with several inputs and outputs.

Data: CIFAR-10. Variants: standard, augmix.

Under uncertainty-baselines' recipe:

    python baselines/cifar/mimo.py --config=configs/cifar10/mimo.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar10", families.mimo(), words)
