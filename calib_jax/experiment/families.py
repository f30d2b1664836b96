"""Each family's variants, as `method` sections. Config files pass in their data set's values."""

from typing import Any

__all__ = ["adversarial", "augmix", "autolabel", "deterministic", "mit", "mixup"]

Section = dict[str, Any]
Variants = dict[str, Section]

_AUGMIX = {"name": "augmix", "severity": 3.0, "max_depth": 3, "width": 1}
_RANDAUGMENT = {"name": "randaugment"}
_MIT = {"name": "mit", "concentration": 1.0, "margin": 0.5, "pairing": "permutation"}


def deterministic() -> Variants:
    """ERM and the calibration losses."""
    return {
        "erm": {"name": "erm"},
        "label_smoothing": {"name": "label_smoothing", "smoothing": 0.05},
        "focal": {"name": "focal", "gamma": 3.0},
        "brier": {"name": "brier"},
        "mmce": {"name": "mmce", "weight": 0.1},
        "dca": {"name": "dca", "weight": 0.5},
    }


def mixup() -> Variants:
    """Mixup and the MIT paper's four ablations of it."""
    standard = {"name": "mixup", "concentration": 1.0}
    ablations = {name: {**standard, "ablation": name} for name in ("dt", "to", "sc", "io")}
    return {"standard": standard, **ablations}


def mit() -> Variants:
    """MIT-A and MIT-L."""
    return {"a": {**_MIT, "every_stage": True}, "l": {**_MIT, "every_stage": False}}


def augmix(*, smoothing: float, severity: float = 3.0) -> Variants:
    """`smoothing` is the `label_smoothing` variant's, and `severity` is AugMix's."""
    chain = {**_AUGMIX, "severity": severity}
    return {
        "standard": _fixed_labels(chain),
        "label_smoothing": _fixed_labels(chain, smoothing),
        "jsd": {"name": "jsd", "weight": 12.0, "augmentation": {**chain, "width": 3}},
        "randaugment": _fixed_labels(_RANDAUGMENT),
    }


def adversarial() -> Variants:
    """PGD training and CCAT."""
    return {
        "standard": _fixed_labels(_pgd(0.01, uniform_eps=False)),
        "label_smoothing": _fixed_labels(_pgd(0.01, uniform_eps=False), smoothing=0.1),
        "multi_eps": _fixed_labels(_pgd(0.01, uniform_eps=True)),
        "ccat": {
            "name": "ccat",
            "eps": 0.1,
            "num_steps": 40,
            "attack_step_size": 0.005,
            "power": 10.0,
        },
    }


def autolabel(
    *,
    augmix_step_size: float,
    mixup_step_size: float,
    adversarial_step_size: float,
    robust_step_size: float,
    robust_eps: float,
    severity: float = 3.0,
) -> Variants:
    """Each step size is a variant's; `randaugment` and `mit` take that of `augmix`."""

    def over(augmentation: Section, step_size: float, **buckets: int) -> Section:
        return {"name": "autolabel", "step_size": step_size, "augmentation": augmentation | buckets}

    mixing = {"name": "mixup", "concentration": 1.0, "per_example": True}
    variants = {
        "augmix": over({**_AUGMIX, "severity": severity}, augmix_step_size, num_weight_buckets=5),
        "mixup": over(mixing, mixup_step_size, num_buckets=5),
        "adversarial": over(_pgd(0.01, uniform_eps=True), adversarial_step_size, num_buckets=10),
        "adversarial_robust": over(
            _pgd(robust_eps, uniform_eps=True), robust_step_size, num_buckets=10
        ),
        "randaugment": over(_RANDAUGMENT, augmix_step_size),
    }
    return {
        **variants,
        "mit": {"name": "combine", "labels": variants["augmix"], "loss": mit()["a"]},
    }


def _fixed_labels(augmentation: Section, smoothing: float = 0.0) -> Section:
    return {"name": "augmented", "smoothing": smoothing, "augmentation": augmentation}


def _pgd(eps: float, *, uniform_eps: bool) -> Section:
    return {
        "name": "pgd",
        "eps": eps,
        "uniform_eps": uniform_eps,
        "num_steps": 10,
        "step_fraction": 0.25,
    }
