"""Adversarial training, with fixed labels.

Data: the embedded Fashion-MNIST sample. Variants: standard, label_smoothing, multi_eps, ccat.

    calib-jax train --config=quickstart/adversarial
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.adversarial(), words)
