"""Mixup and its ablations, on CIFAR-10 or CIFAR-100.

Variants: standard, dt, to, sc, io, regmixup, cutmix.

The MIT paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/mixup.py --data_dir=DATA \\
        --config=configs/cifar100/mixup.py:resnet
    python baselines/cifar/mixup.py --data_dir=DATA \\
        --config=configs/cifar100/mixup.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/mixup", __doc__))
