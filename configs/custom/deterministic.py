"""Plain training, and the losses that replace cross-entropy.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: erm, label_smoothing,
focal, brier, mmce, dca.

A linear probe, then a fine-tuned network, then one from scratch:

    calib-jax train --config=custom/deterministic:probe --data_dir=PHOTOS
    calib-jax train --config=custom/deterministic:finetune --data_dir=PHOTOS
    calib-jax train --config=custom/deterministic --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.deterministic(), words)
