"""The MIT paper's Table F: ECE after histogram binning and beta calibration, each in both forms.

calib-jax sweep mit_table_f --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    settings = [(data, x) for data in papers.SMALL_IMAGES for x in ("resnet18", "resnet50")]
    metrics = ["histogram_ece", "top_label_histogram_ece", "beta_ece", "top_label_beta_ece"]
    return papers.study(words, "resnet", settings, papers.mixup_and_mit(), metrics=metrics)
