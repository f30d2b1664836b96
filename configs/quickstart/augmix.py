"""AugMix, RandAugment and TrivialAugment, with fixed labels.

Data: the embedded Fashion-MNIST sample. Variants: standard, label_smoothing, jsd, randaugment,
trivialaugment.

    calib-jax train --config=quickstart/augmix
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.augmix(smoothing=0.02)
    return make_config("quickstart", variants, words)
