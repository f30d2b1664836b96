"""Mixup Inference in Training: MIT-A and MIT-L, on CIFAR-10 or CIFAR-100.

Variants: a, l.

The MIT paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/mit.py --data_dir=DATA \\
        --config=configs/cifar100/mit.py:resnet
    python baselines/cifar/mit.py --data_dir=DATA \\
        --config=configs/cifar100/mit.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/mit", __doc__))
