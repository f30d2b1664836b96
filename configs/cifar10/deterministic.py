"""Plain training, and the losses that replace cross-entropy.

Data: CIFAR-10. Variants: erm, label_smoothing, focal, brier, mmce, dca.

Under the MIT paper's recipe:

    python baselines/cifar/deterministic.py --config=configs/cifar10/deterministic.py:resnet \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("cifar10", families.deterministic(), words)
