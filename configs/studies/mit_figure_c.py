"""The MIT paper's Figure C: MIT-A and mixup against the concentration, which the report draws.

calib-jax sweep mit_figure_c --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    sweep = {"method.concentration": [step / 10 for step in range(1, 15)]}
    variants = {
        "Mixup": papers.variant("mixup:standard", sweep=sweep),
        "MIT-A": papers.variant("mit:a", {"margin": 0.0}, sweep=sweep),
    }
    settings = [(data, x) for data in papers.SMALL_IMAGES for x in ("resnet18", "resnet110")]
    metrics = ["accuracy", "calibrated_ece", "calibrated_negative_log_likelihood"]
    return papers.study(words, "resnet", settings, variants, metrics=metrics)
