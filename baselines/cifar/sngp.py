"""SNGP, on CIFAR-10 or CIFAR-100.

Variants: standard, augmix.

uncertainty-baselines' recipe, then one that takes minutes on a CPU:

    python baselines/cifar/sngp.py --data_dir=DATA \\
        --config=configs/cifar100/sngp.py
    python baselines/cifar/sngp.py --data_dir=DATA \\
        --config=configs/cifar100/sngp.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/sngp", __doc__))
