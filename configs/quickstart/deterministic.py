"""Plain training, and the losses that replace cross-entropy.

Data: the embedded Fashion-MNIST sample. Variants: erm, label_smoothing, focal, brier, mmce, dca.

    calib-jax train --config=quickstart/deterministic
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("quickstart", families.deterministic(), words)
