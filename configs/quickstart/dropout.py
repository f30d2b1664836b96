"""Monte Carlo dropout.

Data: the embedded Fashion-MNIST sample. Variants: standard, improved.

    calib-jax train --config=quickstart/dropout
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.dropout(), words)
