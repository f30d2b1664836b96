"""Monte Carlo dropout.

Data: CIFAR-10. Variants: standard, improved.

Under uncertainty-baselines' recipe:

    python baselines/cifar/dropout.py --config=configs/cifar10/dropout.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar10", families.dropout(), words)
