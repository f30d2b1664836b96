"""The variants of uncertainty-baselines' families. Under `wrn`, each has its published recipe."""

from typing import Any

from calib_jax.config import variants
from calib_jax.config.recipes import Variant

# The small network's head sees flattened features, which lie much further apart than a WRN's pooled
# ones. The published 0.05 leaves the kernel too narrow for them, and the head memorises.
SMALL_FEATURE_SCALE = 0.006

_ERM = {"name": "erm"}
_ENSEMBLE_RECIPE = {
    "num_epochs": 250,
    "batch_size": 128,
    "micro_batch_size": 16,  # 64 rows once they are repeated
    "optimizer.weight_decay": 6e-4,
    "schedule.decay_fractions": [100 / 250, 200 / 250, 225 / 250],
}


def dropout() -> dict[str, Variant]:
    """Monte Carlo dropout, which predicts the mean of several samples with dropout left on.

    Returns:
      The variants standard, which drops single values, and improved, which drops whole channels
      throughout the network.
    """
    published = {"optimizer.learning_rate": 0.05, "optimizer.weight_decay": 6e-4}

    def dropping(key: str) -> Variant:
        wrn = {key: 0.1, "inference.samples": 30, **published}
        return Variant(_ERM, {"wrn": wrn, "small": {key: 0.1, "inference.samples": 10}})

    return {
        "standard": dropping("model.dropout_rate"),
        "improved": dropping("model.channel_dropout_rate"),
    }


def batchensemble() -> dict[str, Variant]:
    """BatchEnsemble, with four members.

    Returns:
      The variants standard and augmix.
    """
    section = {
        "name": "batchensemble",
        "num_members": 4,
        "init_deviation": 0.5,
        "gradient_factor": 0.5,
    }
    keys = {"uncertainty": section}
    return _with_augmix({"wrn": keys | _ENSEMBLE_RECIPE, "small": keys})


def mimo() -> dict[str, Variant]:
    """MIMO, with three members under `wrn`, and two under `small`, which has less capacity.

    Returns:
      The variants standard and augmix.
    """
    section = {"name": "mimo", "num_members": 3, "batch_repetitions": 4, "aligned_fraction": 0.0}
    small = {"uncertainty": section | {"num_members": 2, "batch_repetitions": 2}}
    return _with_augmix({"wrn": {"uncertainty": section} | _ENSEMBLE_RECIPE, "small": small})


def sngp(*, published_rate: float = 0.16) -> dict[str, Variant]:
    """The spectral-normalised neural Gaussian process, SNGP.

    Args:
      published_rate: the peak learning rate under `wrn`, which is 0.08 for CIFAR-100.

    Returns:
      The variants standard and augmix.
    """
    section = {
        "name": "sngp",
        "norm_bound": 6.0,
        "num_features": 1024,
        "feature_scale": 0.05,
        "mean_field_factor": None,
    }
    wrn = {
        "uncertainty": section,
        "num_epochs": 250,
        "batch_size": 256,
        "model.channel_dropout_rate": 0.1,
        "optimizer.learning_rate": published_rate / 2,  # which the recipe scales by 256 / 128
        "optimizer.weight_decay": 6e-4,
        "schedule.decay_fractions": [75 / 250, 150 / 250, 200 / 250],
    }
    small = {"uncertainty": section | {"feature_scale": SMALL_FEATURE_SCALE}}
    return _with_augmix({"wrn": wrn, "small": small})


def _with_augmix(by_recipe: dict[str, Any]) -> dict[str, Variant]:
    augmented = variants.augmix(smoothing=0)["standard"]
    return {"standard": Variant(_ERM, by_recipe), "augmix": Variant(augmented, by_recipe)}
