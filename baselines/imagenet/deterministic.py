"""Plain training, and the losses that replace cross-entropy, on ImageNet.

Variants: erm, label_smoothing, focal, brier, mmce, dca.

The AutoLabel paper's recipe, then a small network:

    python baselines/imagenet/deterministic.py --data_dir=DATA
    python baselines/imagenet/deterministic.py --data_dir=DATA \\
        --config=configs/imagenet/deterministic.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("imagenet/deterministic", __doc__))
