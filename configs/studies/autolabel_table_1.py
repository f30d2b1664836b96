"""The AutoLabel paper's Table 1: its ablations on CIFAR-100 and CIFAR-100-C.

calib-jax sweep autolabel_table_1 --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    return papers.study(
        words,
        "wrn",
        [("cifar100", "wide_resnet")],
        papers.autolabel_ablations(),
        keys={"evaluation.corruptions": "published"},
        metrics=["accuracy", "accuracy_mean_corrupted", "ece", "ece_mean_corrupted"],
    )
