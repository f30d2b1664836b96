"""The best single network that we know how to train.

Data: the embedded Fashion-MNIST sample.

    calib-jax train --config=quickstart/recommended
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.recommended(), words)
