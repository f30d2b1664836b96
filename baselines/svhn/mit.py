"""Mixup Inference in Training: MIT-A and MIT-L, on SVHN.

Variants: a, l.

The MIT paper's recipe, then a small network:

    python baselines/svhn/mit.py --data_dir=DATA
    python baselines/svhn/mit.py --data_dir=DATA \\
        --config=configs/svhn/mit.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("svhn/mit", __doc__))
