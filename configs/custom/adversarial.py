"""Adversarial training, with fixed labels.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: standard,
label_smoothing, multi_eps, ccat.

From a pretrained network, then from scratch:

    calib-jax train --config=custom/adversarial:finetune --data_dir=PHOTOS
    calib-jax train --config=custom/adversarial --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.adversarial(), words)
