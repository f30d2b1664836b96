"""Mixup and its ablations, on ImageNet.

Variants: standard, dt, to, sc, io, regmixup, cutmix.

The AutoLabel paper's recipe, then a small network:

    python baselines/imagenet/mixup.py --data_dir=DATA
    python baselines/imagenet/mixup.py --data_dir=DATA \\
        --config=configs/imagenet/mixup.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("imagenet/mixup", __doc__))
