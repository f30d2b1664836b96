"""The best single network that we know how to train, on CIFAR-10 or CIFAR-100.

For a CPU, then our untested bet for a GPU:

    python baselines/cifar/recommended.py --data_dir=DATA \\
        --config=configs/cifar100/recommended.py:small
    python baselines/cifar/recommended.py --data_dir=DATA \\
        --config=configs/cifar100/recommended.py
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/recommended", __doc__))
