"""Our bet for the best single network on ImageNet, which no accelerator has run yet.

    python baselines/imagenet/recommended.py --data_dir=DATA \\
        --config=configs/imagenet/recommended.py
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("imagenet/recommended", __doc__))
