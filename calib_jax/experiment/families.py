"""Each family's variants, as `method` sections. Config files pass in their data set's values."""

from calib_jax.config.variants import adversarial, augmix, autolabel, deterministic, mit, mixup

__all__ = ["adversarial", "augmix", "autolabel", "deterministic", "mit", "mixup"]
