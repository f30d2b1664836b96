"""Plain training, and the losses that replace cross-entropy.

Data: SVHN. Variants: erm, label_smoothing, focal, brier, mmce, dca.

Under the MIT paper's recipe:

    python baselines/svhn/deterministic.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    return make_config("svhn", families.deterministic(), words)
