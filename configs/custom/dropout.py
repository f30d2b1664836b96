"""Monte Carlo dropout.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: standard, improved.

It trains from scratch, under the recipe small or wrn:

    calib-jax train --config=custom/dropout --data_dir=PHOTOS
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("custom", families.dropout(), words)
