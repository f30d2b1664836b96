"""Plain training, and the losses that replace cross-entropy, on SVHN.

Variants: erm, label_smoothing, focal, brier, mmce, dca.

The MIT paper's recipe, then a small network:

    python baselines/svhn/deterministic.py --data_dir=DATA
    python baselines/svhn/deterministic.py --data_dir=DATA \\
        --config=configs/svhn/deterministic.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("svhn/deterministic", __doc__))
