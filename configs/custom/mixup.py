"""Mixup, its ablations, RegMixup and CutMix.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: standard, dt, to, sc,
io.

From a pretrained network, then from scratch:

    calib-jax train --config=custom/mixup:finetune --data_dir=PHOTOS
    calib-jax train --config=custom/mixup --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.mixup(), words)
