"""Mixup Inference in Training: MIT-A and MIT-L.

Data: SVHN. Variants: a, l.

Under the MIT paper's recipe:

    python baselines/svhn/mit.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("svhn", families.mit(), words)
