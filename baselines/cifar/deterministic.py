"""Plain training, and the losses that replace cross-entropy, on CIFAR-10 or CIFAR-100.

Variants: erm, label_smoothing, focal, brier, mmce, dca.

The MIT paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/deterministic.py --data_dir=DATA \\
        --config=configs/cifar100/deterministic.py:resnet
    python baselines/cifar/deterministic.py --data_dir=DATA \\
        --config=configs/cifar100/deterministic.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/deterministic", __doc__))
