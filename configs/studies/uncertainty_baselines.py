"""uncertainty-baselines' CIFAR table, with each row's cost. Under `wrn` it shows their figures.

calib-jax sweep uncertainty_baselines --output_dir=DIR --data_dir=DATA
calib-jax sweep uncertainty_baselines:cifar100,small --output_dir=DIR --data_dir=DATA
calib-jax sweep uncertainty_baselines:quickstart --output_dir=DIR
"""

from typing import Any

from calib_jax.studies import papers

_ROWS = {
    "Deterministic": "deterministic:erm",
    "MC dropout": "dropout:standard",
    "BatchEnsemble": "batchensemble:standard",
    "MIMO": "mimo:standard",
    "SNGP": "sngp:standard",
    "RegMixup": "mixup:regmixup",
    "CutMix": "mixup:cutmix",
    "Recommended": "recommended:standard",
}
_AT_FULL_SCALE = {
    "Improved MC dropout": "dropout:improved",
    "SNGP + AugMix": "sngp:augmix",
}
_COSTS = ["cost/million_parameters", "cost/inference_gflops"]


def get_study(words: str = "") -> dict[str, Any]:
    is_quickstart = "quickstart" in words
    is_small = is_quickstart or "small" in words
    rows = _ROWS if is_small else _ROWS | _AT_FULL_SCALE
    datasets = ["quickstart"] if is_quickstart else ["cifar10", "cifar100"]
    keys: dict[str, Any] = {"evaluation.cost": True, "evaluation.corruptions": "published"}
    metrics = ["negative_log_likelihood", "accuracy", "ece", "calibrated_ece"]
    corrupted = [f"{name}_mean_corrupted" for name in ("nll", "accuracy", "ece")]
    if is_small:
        keys |= {"evaluation.corruptions": "generated", "evaluation.corruptions_size": 500}
        corrupted = [f"generated/{name}" for name in corrupted[1:]]
    study = papers.study(
        f"{words},small" if is_quickstart else words,
        "wrn",
        [(data, "wide_resnet") for data in datasets],
        {name: papers.variant(config) for name, config in rows.items()},
        keys=keys,
        metrics=[*metrics, *corrupted, "disagreement", *_COSTS],
    )
    return study | ({"seeds": [0]} if is_small and not is_quickstart else {})
