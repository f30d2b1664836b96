"""Mixup Inference in Training: MIT-A and MIT-L.

Data: the embedded Fashion-MNIST sample. Variants: a, l.

    calib-jax train --config=quickstart/mit
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.mit(), words)
