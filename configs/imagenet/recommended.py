"""The best single network that we know how to train.

Data: ImageNet. This is a bet from published results, which no accelerator has run yet.

    python baselines/imagenet/recommended.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("imagenet", families.recommended(severity=1.0), words)
