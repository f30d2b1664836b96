"""Each family's variants, for `make_config`. Config files pass in their data set's values."""

from typing import Any

from calib_jax.config.baseline_variants import batchensemble, dropout, mimo, sngp
from calib_jax.config.recipes import Variant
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


def recommended(*, severity: float = 3.0, longer: bool = False) -> dict[str, Variant]:
    """Our recommendation, which changes the network and the optimiser as well as the method.

    Under `small` it was chosen on CIFAR-100's validation split. Under `wrn`, `resnet` and
    `imagenet` it is a bet from published results, untested until a GPU has run it. Under
    `finetune` and `probe` it is those recipes as they are.

    Args:
      severity: the strength of AugMix's operations.
      longer: whether `small` trains a wider network with MIT for nearly twice the epochs, as
        CIFAR's configs do. That takes about three times as long.

    Returns:
      The single variant, standard.
    """
    one_chain = augmix(smoothing=0, severity=severity)["standard"]
    small = {
        "method": one_chain,
        "num_epochs": 15,
        "model": {"name": "compact"},
        "optimizer": {"name": "muon", "learning_rate": 0.02, "momentum": 0.9, "weight_decay": 0.05},
        "data.crop_padding": 2,
        "data.flip": True,
    }
    if longer:
        mit_a = mit()["a"] | {"pairing": "halves"}
        small |= {
            "method": {"name": "combine", "inputs": one_chain, "loss": mit_a},
            "num_epochs": 28,
            "model": {"name": "compact", "width": 80, "max_pool": True},
        }
    three_chains = one_chain | {"augmentation": one_chain["augmentation"] | {"width": 3}}
    bet: dict[str, Any] = {
        "method": {"name": "combine", "inputs": three_chains, "loss": mixup()["regmixup"]},
        "sam_rho": 0.1,
        "averaging": {"name": "swa", "start_fraction": 0.6, "rate_factor": 0.5},
        "evaluation": {},  # the average's figures need no mean over the last epochs
    }
    small_images = bet | {
        "num_epochs": 300,
        "batch_size": 128,
        "optimizer.learning_rate": 0.1,
        "optimizer.weight_decay": 5e-4,
        "schedule": {"name": "cosine", "warmup_epochs": 1},
        "data.crop_padding": 4,
    }
    by_recipe: dict[str, dict[str, Any]] = {
        "small": small,
        "wrn": small_images,
        "resnet": small_images,
        # SAM's own radius for ImageNet; and SWA at half of this recipe's peak would be far too hot.
        "imagenet": bet | {"sam_rho": 0.05, "averaging": {"name": "ema"}},
        "finetune": {},
        "probe": {},
    }
    return {"standard": Variant({"name": "erm"}, by_recipe)}
