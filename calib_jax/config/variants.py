"""Each family's variants, as `method` sections. Config files pass in their data set's values."""

from typing import Any

from calib_jax.config.recipes import RECIPES, Variant

Section = dict[str, Any]
Variants = dict[str, Section]

_AUGMIX = {"name": "augmix", "severity": 3.0, "max_depth": 3, "width": 1}
_RANDAUGMENT = {"name": "randaugment"}
_TRIVIALAUGMENT = {"name": "trivialaugment", "cutout": 0.5, "all_operations": False}
_CUTMIX = {"name": "cutmix", "concentration": 1.0, "probability": 0.5}
_BETTER_WHEN_SCALED = ("augmix", "mixup", "cutmix")
_PAPERS_NUM_UPDATES = 200
_MIT = {"name": "mit", "concentration": 1.0, "margin": 0.5, "pairing": "permutation"}


def deterministic() -> Variants:
    """The variants that train on clean data: cross-entropy (ERM) and the calibration losses.

    Returns:
      A `method` section by variant: erm, label_smoothing, focal, brier, mmce and dca.
    """
    return {
        "erm": {"name": "erm"},
        "label_smoothing": {"name": "label_smoothing", "smoothing": 0.05},
        "focal": {"name": "focal", "gamma": 3.0},
        "brier": {"name": "brier"},
        "mmce": {"name": "mmce", "weight": 0.1},
        "dca": {"name": "dca", "weight": 0.5},
    }


def mixup() -> Variants:
    """Mixup, the MIT paper's four ablations of it, RegMixup and CutMix.

    Returns:
      A `method` section by variant: standard, dt, to, sc, io, regmixup and cutmix.
    """
    standard = {"name": "mixup", "concentration": 1.0}
    ablations = {name: {**standard, "ablation": name} for name in ("dt", "to", "sc", "io")}
    return {
        "standard": standard,
        **ablations,
        "regmixup": {"name": "regmixup", "concentration": 10.0},
        "cutmix": _fixed_labels(_CUTMIX),
    }


def mit() -> Variants:
    """Mixup Inference in Training, around all stages (MIT-A) or around the network (MIT-L).

    Returns:
      A `method` section by variant: a and l.
    """
    return {"a": {**_MIT, "every_stage": True}, "l": {**_MIT, "every_stage": False}}


def augmix(*, smoothing: float, severity: float = 3.0) -> Variants:
    """The variants that train on AugMix, RandAugment or TrivialAugment with fixed labels.

    Args:
      smoothing: the amount of label smoothing in the `label_smoothing` variant.
      severity: the strength of AugMix's operations.

    Returns:
      A `method` section by variant: standard, label_smoothing, jsd, randaugment and
      trivialaugment.
    """
    chain = {**_AUGMIX, "severity": severity}
    return {
        "standard": _fixed_labels(chain),
        "label_smoothing": _fixed_labels(chain, smoothing),
        "jsd": {"name": "jsd", "weight": 12.0, "augmentation": {**chain, "width": 3}},
        "randaugment": _fixed_labels(_RANDAUGMENT),
        "trivialaugment": _fixed_labels(_TRIVIALAUGMENT),
    }


def adversarial() -> Variants:
    """Adversarial training with PGD, and confidence-calibrated adversarial training (CCAT).

    Returns:
      A `method` section by variant: standard, label_smoothing, multi_eps and ccat.
    """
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
    """AutoLabel over each augmentation.

    Args:
      augmix_step_size: AutoLabel's step size in the augmix, randaugment, trivialaugment and mit
        variants.
      mixup_step_size, adversarial_step_size: its step size in the variants of those names. The
        cutmix variant takes mixup's.
      robust_step_size, robust_eps: its step size and the attack's radius in adversarial_robust.
      severity: the strength of AugMix's operations.

    Returns:
      A `method` section by variant: augmix, mixup, adversarial, adversarial_robust,
      randaugment, mit, cutmix and trivialaugment.
    """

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
        "cutmix": over(_CUTMIX | {"per_example": True}, mixup_step_size, num_buckets=5),
        "trivialaugment": over(_TRIVIALAUGMENT, augmix_step_size, num_strength_buckets=3),
    }


def scaled_to_short_runs(variants: Variants) -> dict[str, Section | Variant]:
    """Gives AutoLabel a `total_step_size` under the small and finetune recipes.

    The total is what the variant's step size adds up to in 200 epochs. Only the variants in which
    that helped on validation change.

    Args:
      variants: what `autolabel` returned.

    Returns:
      The variants, for `make_config`.
    """

    def scaled(method: Section) -> Variant:
        total = round(method["step_size"] * _PAPERS_NUM_UPDATES, 10)
        keys = {"method.step_size": None, "method.total_step_size": total}
        return Variant(method, {x: keys if x in ("small", "finetune") else {} for x in RECIPES})

    return {name: scaled(x) if name in _BETTER_WHEN_SCALED else x for name, x in variants.items()}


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
