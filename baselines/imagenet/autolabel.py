"""AutoLabel: soft labels learned for each distance bucket, on ImageNet.

Variants: augmix, mixup, adversarial, adversarial_robust, randaugment, mit, cutmix, trivialaugment.

The AutoLabel paper's recipe, then a small network:

    python baselines/imagenet/autolabel.py --data_dir=DATA
    python baselines/imagenet/autolabel.py --data_dir=DATA \\
        --config=configs/imagenet/autolabel.py:small
"""

import sys

from calib_jax.cli import launch

if __name__ == "__main__":
    sys.exit(launch("imagenet/autolabel", __doc__))
