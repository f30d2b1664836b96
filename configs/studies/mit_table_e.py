"""The MIT paper's Table E: DenseNet-121.

calib-jax sweep mit_table_e --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    settings = [(data, "densenet121") for data in papers.SMALL_IMAGES]
    metrics = ["accuracy", "calibrated_ece", "calibrated_negative_log_likelihood"]
    return papers.study(words, "resnet", settings, papers.mixup_and_mit(), metrics=metrics)
