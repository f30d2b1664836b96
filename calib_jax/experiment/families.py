"""Each family's variants, for `make_config`. Config files pass in their data set's values."""

from calib_jax.config.baseline_variants import batchensemble, dropout, mimo, sngp
from calib_jax.config.recommendation import recommended
from calib_jax.config.variants import (
    adversarial,
    augmix,
    autolabel,
    deterministic,
    mit,
    mixup,
    scaled_to_short_runs,
)

__all__ = [
    "adversarial",
    "augmix",
    "autolabel",
    "batchensemble",
    "deterministic",
    "dropout",
    "mimo",
    "mit",
    "mixup",
    "recommended",
    "scaled_to_short_runs",
    "sngp",
]
