"""AugMix, RandAugment and TrivialAugment, with fixed labels, on ImageNet.

Variants: standard, label_smoothing, jsd, randaugment, trivialaugment.

The AutoLabel paper's recipe, then a small network:

    python baselines/imagenet/augmix.py --data_dir=DATA
    python baselines/imagenet/augmix.py --data_dir=DATA \\
        --config=configs/imagenet/augmix.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("imagenet/augmix", __doc__))
