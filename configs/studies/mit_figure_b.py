"""The MIT paper's Figure B: calibrated TECE by threshold on ResNet110, which the report draws.

calib-jax sweep mit_figure_b --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    settings = [(data, "resnet110") for data in (*papers.SMALL_IMAGES, "tiny_imagenet")]
    metrics = ["accuracy", "calibrated_thresholded_ece"]
    return papers.study(words, "resnet", settings, papers.mixup_and_mit(), metrics=metrics)
