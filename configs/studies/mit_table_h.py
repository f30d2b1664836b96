"""The MIT paper's Table H: MIT-A against the calibration losses, on ResNet110.

calib-jax sweep mit_table_h --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    settings = [(data, "resnet110") for data in papers.SMALL_IMAGES]
    return papers.study(
        words, "resnet", settings, papers.losses_and_mit(), metrics=papers.MIT_METRICS
    )
