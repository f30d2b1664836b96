"""The MIT paper's Mixup Inference by its number of draws, beside an ensemble of the seeds.

calib-jax sweep mit_mixup_inference --output_dir=DIR --data_dir=DATA
calib-jax table DIR --ensembles

The appendix doesn't list the numbers of draws, so they are ours.
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    variants = {
        "ERM": papers.variant("deterministic:erm"),
        "Mixup": papers.variant("mixup:standard"),
        "Mixup Inference": {
            "from": "Mixup",
            "keys": {"evaluation.mixup_inference": "general"},
            "sweep": {"evaluation.mixup_draws": [1, 3, 5, 15]},
        },
    }
    settings = [(data, "resnet18") for data in papers.SMALL_IMAGES]
    names = ("accuracy", "calibrated_ece")
    metrics = [f"{subset}{name}" for subset in ("test_mixup_inference/", "") for name in names]
    return papers.study(words, "resnet", settings, variants, metrics=metrics)
