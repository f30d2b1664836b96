"""Plain training, and the losses that replace cross-entropy.

Data: your own, as a folder for each class or an .npz. Variants: erm, label_smoothing, focal, brier,
mmce, dca.

From a pretrained network, then from scratch:

    calib-jax train --config=custom/deterministic:finetune --data_dir=PHOTOS
    calib-jax train --config=custom/deterministic --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.deterministic(), words)
