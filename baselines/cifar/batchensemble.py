"""BatchEnsemble, on CIFAR-10 or CIFAR-100.

Variants: standard, augmix.

uncertainty-baselines' recipe, then one that takes minutes on a CPU:

    python baselines/cifar/batchensemble.py --data_dir=DATA \\
        --config=configs/cifar100/batchensemble.py
    python baselines/cifar/batchensemble.py --data_dir=DATA \\
        --config=configs/cifar100/batchensemble.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/batchensemble", __doc__))
