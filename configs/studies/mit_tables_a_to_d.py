"""The MIT paper's Tables A to D: calibrated ACE, AdaECE, TECE and NLL, which share their runs.

calib-jax sweep mit_tables_a_to_d --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    networks = ("resnet18", "resnet50", "resnet110", "resnet152")
    settings = [(data, x) for data in (*papers.SMALL_IMAGES, "tiny_imagenet") for x in networks]
    settings += [("tiny_imagenet", f"{x}_pretrained") for x in ("resnet18", "resnet152")]
    return papers.study(
        words, "resnet", settings, papers.mixup_and_mit(), metrics=papers.MIT_METRICS
    )
