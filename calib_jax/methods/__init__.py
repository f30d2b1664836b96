"""Each way to train, as a factory of a `Method`. A config's `method.name` is a name from here."""

from calib_jax.methods.baselines import augmented, erm, mixup
from calib_jax.methods.combination import combine
from calib_jax.methods.decoupled import mit
from calib_jax.methods.learned_labels import autolabel

__all__ = ["augmented", "autolabel", "combine", "erm", "mit", "mixup"]
