"""The best single network that we know how to train.

Data: CIFAR-10.

For a CPU, then our untested bet for a GPU:

    python baselines/cifar/recommended.py --data_dir=DATA \\
        --config=configs/cifar10/recommended.py:small
    python baselines/cifar/recommended.py --data_dir=DATA \\
        --config=configs/cifar10/recommended.py
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar10", families.recommended(longer=True), words)
