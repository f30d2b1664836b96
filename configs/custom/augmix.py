"""AugMix, RandAugment and TrivialAugment, with fixed labels.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: standard,
label_smoothing, jsd, randaugment, trivialaugment.

From a pretrained network, then from scratch:

    calib-jax train --config=custom/augmix:finetune --data_dir=PHOTOS
    calib-jax train --config=custom/augmix --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.augmix(smoothing=0.02)
    return make_config("custom", variants, words)
