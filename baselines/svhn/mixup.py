"""Mixup and its ablations, on SVHN.

Variants: standard, dt, to, sc, io, regmixup, cutmix.

The MIT paper's recipe, then a small network:

    python baselines/svhn/mixup.py --data_dir=DATA
    python baselines/svhn/mixup.py --data_dir=DATA \\
        --config=configs/svhn/mixup.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("svhn/mixup", __doc__))
