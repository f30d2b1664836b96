"""AutoLabel: soft labels learned for each distance bucket, on CIFAR-10 or CIFAR-100.

Variants: augmix, mixup, adversarial, adversarial_robust, randaugment, mit, cutmix, trivialaugment.

The AutoLabel paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/autolabel.py --data_dir=DATA \\
        --config=configs/cifar100/autolabel.py
    python baselines/cifar/autolabel.py --data_dir=DATA \\
        --config=configs/cifar100/autolabel.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("cifar10/autolabel", __doc__))
