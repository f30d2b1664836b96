"""Training methods. Each function creates a `Method`, and its name is a valid `method.name`."""

from calib_jax.methods.adversarial import ccat
from calib_jax.methods.augmenting import augmented, jsd
from calib_jax.methods.autolabel_training import autolabel
from calib_jax.methods.combination import combine
from calib_jax.methods.mit_training import mit
from calib_jax.methods.mixup_training import mixup, regmixup
from calib_jax.methods.objectives import brier, dca, erm, focal, label_smoothing, mmce

__all__ = [
    "augmented",
    "autolabel",
    "brier",
    "ccat",
    "combine",
    "dca",
    "erm",
    "focal",
    "jsd",
    "label_smoothing",
    "mit",
    "mixup",
    "mmce",
    "regmixup",
]
