"""Mixup Inference in Training: MIT-A and MIT-L.

Data: CIFAR-10. Variants: a, l.

Under the MIT paper's recipe:

    python baselines/cifar/mit.py --config=configs/cifar10/mit.py:resnet \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar10", families.mit(), words)
