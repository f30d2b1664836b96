"""Mixup, its ablations, RegMixup and CutMix.

Data: the embedded Fashion-MNIST sample. Variants: standard, dt, to, sc, io, regmixup, cutmix.

    calib-jax train --config=quickstart/mixup
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.mixup(), words)
