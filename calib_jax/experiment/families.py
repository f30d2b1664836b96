"""Each family's variants, as `method` sections. Config files pass in their data set's values."""

from typing import Any

__all__ = ["augmix", "autolabel", "deterministic", "mit", "mixup"]

Variants = dict[str, dict[str, Any]]

_AUGMIX = {"name": "augmix", "severity": 3.0, "max_depth": 3}


def deterministic() -> Variants:
    return {"erm": {"name": "erm"}}


def mixup() -> Variants:
    return {"standard": {"name": "mixup", "concentration": 1.0}}


def mit() -> Variants:
    common = {"name": "mit", "concentration": 1.0, "margin": 0.5}
    return {"a": {**common, "every_stage": True}, "l": {**common, "every_stage": False}}


def augmix() -> Variants:
    return {"standard": {"name": "augmented", "augmentation": _AUGMIX}}


def autolabel(*, augmix_step_size: float, mixup_step_size: float) -> Variants:
    def over(augmentation: dict[str, Any], step_size: float) -> dict[str, Any]:
        return {"name": "autolabel", "step_size": step_size, "augmentation": augmentation}

    mixing = {"name": "mixup", "concentration": 1.0, "per_example": True, "num_buckets": 5}
    return {
        "augmix": over({**_AUGMIX, "num_weight_buckets": 5}, augmix_step_size),
        "mixup": over(mixing, mixup_step_size),
    }
