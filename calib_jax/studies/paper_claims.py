"""The two papers' claims, as comparisons between a study's variants.

The margins are the smallest differences that we take to matter. They were fixed before any run.
"""

from collections.abc import Collection

from calib_jax._utils.storage import Json

_ECE_MARGIN, _ACCURACY_MARGIN = 0.005, 0.01
# AdaECE is the metric in which the MIT paper's appendix shows mixup's harm most clearly.
_SCALED = "calibrated_adaptive_ece"
_CORRUPTED = "generated/ece_mean_corrupted"
_AUGMIX, _MIXUP, _PGD = "AugMix + AutoLabel", "mixup + AutoLabel", "Adversarial + AutoLabel"
_SMOOTHED = "AugMix + tuned LS"

# Each has its text, the variant, its baseline, the metric, and what the variant's value should be.
_CLAIMS = (
    ("Mixup at 0.1 is worse after a temperature", "mixup (0.1)", "ERM", _SCALED, "higher"),
    ("Mixup at 1 is worse after a temperature", "mixup", "ERM", _SCALED, "higher"),
    ("Mixup-DT is worse after a temperature", "mixup-DT", "ERM", _SCALED, "higher"),
    ("Mixup-TO is worse after a temperature", "mixup-TO", "ERM", _SCALED, "higher"),
    ("MIT-A beats mixup after a temperature", "MIT-A", "mixup", _SCALED, "lower"),
    ("MIT-A is no worse than ERM after a temperature", "MIT-A", "ERM", _SCALED, "no higher"),
    ("MIT-A keeps mixup's accuracy", "MIT-A", "mixup", "accuracy", "no lower"),
    ("MIT-L beats mixup after a temperature", "MIT-L", "mixup", _SCALED, "lower"),
    ("MIT-L keeps mixup's accuracy", "MIT-L", "mixup", "accuracy", "no lower"),
    ("Our halves pairing is as well calibrated", "MIT-A, halves", "MIT-A", _SCALED, "no higher"),
    ("Our halves pairing is as accurate", "MIT-A, halves", "MIT-A", "accuracy", "no lower"),
    ("AutoLabel calibrates AugMix", _AUGMIX, "AugMix", "ece", "lower"),
    ("AutoLabel calibrates AugMix under shift", _AUGMIX, "AugMix", _CORRUPTED, "lower"),
    ("AutoLabel keeps AugMix's accuracy", _AUGMIX, "AugMix", "accuracy", "no lower"),
    ("AutoLabel beats label smoothing", _AUGMIX, _SMOOTHED, "ece", "lower"),
    ("AutoLabel beats label smoothing under shift", _AUGMIX, _SMOOTHED, _CORRUPTED, "lower"),
    ("AutoLabel beats a temperature", _AUGMIX, "AugMix + TS", "ece", "lower"),
    ("AutoLabel beats a temperature under shift", _AUGMIX, "AugMix + TS", _CORRUPTED, "lower"),
    ("AutoLabel calibrates mixup", _MIXUP, "mixup", "ece", "lower"),
    ("AutoLabel calibrates mixup under shift", _MIXUP, "mixup", _CORRUPTED, "lower"),
    ("AutoLabel calibrates adversarial training", _PGD, "Adversarial", "ece", "lower"),
    (
        "AutoLabel calibrates adversarial training under shift",
        *(_PGD, "Adversarial", _CORRUPTED, "lower"),
    ),
    (
        "AutoLabel makes adversarial training more accurate",
        _PGD,
        "Adversarial",
        "accuracy",
        "higher",
    ),
)


def about(variants: Collection[str], tuned_smoothing: str = _SMOOTHED) -> Json:
    """A study's `claims`: those whose variant and baseline are both among these names."""
    names = {_SMOOTHED: tuned_smoothing}
    return {
        text: {
            "variant": variant,
            "baseline": names.get(baseline, baseline),
            "metric": metric,
            "expect": expect,
            "margin": _ACCURACY_MARGIN if metric == "accuracy" else _ECE_MARGIN,
        }
        for text, variant, baseline, metric, expect in _CLAIMS
        if variant in variants and names.get(baseline, baseline) in variants
    }


def autolabel_study(variants: Json, sizes: Json) -> Json:
    """A study of AutoLabel on a part of CIFAR-10, which is tested on all the other images."""
    keys = {
        "num_epochs": 30,
        "batch_size": 64,
        "dtype": "bfloat16",
        "data.calibration_size": 5000,
        "data.test_on_unused": True,
        "evaluation.corruptions": "generated",
        "evaluation.corruptions_size": 4000,
    }
    return {
        "variants": variants,
        "settings": {"CIFAR-10": {"data": "cifar10"}},
        "keys": keys | sizes,
        "seeds": range(10),
        "metrics": ["accuracy", "ece", "generated/accuracy_mean_corrupted", _CORRUPTED],
        "claims": about(variants),
    }
