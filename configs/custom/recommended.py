"""The best single network that we know how to train.

Data: your own, as a folder for each class, a manifest or an .npz.

From pretrained features, which is best for photos, then from scratch:

    calib-jax train --config=custom/recommended:probe --data_dir=PHOTOS
    calib-jax train --config=custom/recommended --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.recommended(), words)
