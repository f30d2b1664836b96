"""Mixup Inference in Training: MIT-A and MIT-L.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: a, l.

From a pretrained network, then from scratch:

    calib-jax train --config=custom/mit:finetune --data_dir=PHOTOS
    calib-jax train --config=custom/mit --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.mit(), words)
