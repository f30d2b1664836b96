"""AugMix, RandAugment and TrivialAugment, with fixed labels, on CIFAR-10 or CIFAR-100.

Variants: standard, label_smoothing, jsd, randaugment, trivialaugment.

The AutoLabel paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/augmix.py --data_dir=DATA \\
        --config=configs/cifar100/augmix.py
    python baselines/cifar/augmix.py --data_dir=DATA \\
        --config=configs/cifar100/augmix.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/augmix", __doc__))
