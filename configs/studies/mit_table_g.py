"""The MIT paper's Table G: MIT-A against the calibration losses, on ResNet18.

calib-jax sweep mit_table_g --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    settings = [(data, "resnet18") for data in papers.SMALL_IMAGES]
    return papers.study(
        words, "resnet", settings, papers.losses_and_mit(), metrics=papers.MIT_METRICS
    )
