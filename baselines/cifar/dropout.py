"""Monte Carlo dropout, on CIFAR-10 or CIFAR-100.

Variants: standard, improved.

uncertainty-baselines' recipe, then one that takes minutes on a CPU:

    python baselines/cifar/dropout.py --data_dir=DATA \\
        --config=configs/cifar100/dropout.py
    python baselines/cifar/dropout.py --data_dir=DATA \\
        --config=configs/cifar100/dropout.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/dropout", __doc__))
