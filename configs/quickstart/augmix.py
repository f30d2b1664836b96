"""AugMix, with one-hot labels.

Data: the embedded Fashion-MNIST sample. Variants: standard.

    calib-jax train --config=quickstart/augmix
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.augmix(), words)
