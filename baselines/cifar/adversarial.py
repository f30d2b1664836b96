"""Adversarial training, with fixed labels, on CIFAR-10 or CIFAR-100.

Variants: standard, label_smoothing, multi_eps, ccat.

The AutoLabel paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/adversarial.py --data_dir=DATA \\
        --config=configs/cifar100/adversarial.py
    python baselines/cifar/adversarial.py --data_dir=DATA \\
        --config=configs/cifar100/adversarial.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/adversarial", __doc__))
