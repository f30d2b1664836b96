"""SNGP, a spectral-normalised network with a Gaussian process as its head.

Data: the embedded Fashion-MNIST sample. Variants: standard, augmix.

    calib-jax train --config=quickstart/sngp
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.sngp(), words)
