"""BatchEnsemble.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: standard, augmix.

It trains from scratch, under the recipe small or wrn:

    calib-jax train --config=custom/batchensemble --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.batchensemble(), words)
