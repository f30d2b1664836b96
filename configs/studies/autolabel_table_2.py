"""The AutoLabel paper's Table 2: its ablations on CIFAR-10 and CIFAR-10-C.

calib-jax sweep autolabel_table_2 --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    return papers.study(
        words,
        "wrn",
        [("cifar10", "wide_resnet")],
        papers.autolabel_ablations(),
        keys={"evaluation.corruptions": "published"},
        metrics=["accuracy", "accuracy_mean_corrupted", "ece", "ece_mean_corrupted"],
    )
