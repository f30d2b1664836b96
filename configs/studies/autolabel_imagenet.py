"""The AutoLabel paper's ImageNet settings, from C.1 and C.2, with ImageNet-C.

calib-jax sweep autolabel_imagenet --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    variants = {
        name: row
        for name, row in papers.autolabel_ablations().items()
        if not name.startswith("Adversarial")
    }
    return papers.study(
        words,
        "imagenet",
        [("imagenet", "resnet50")],
        variants,
        keys={"evaluation.corruptions": "published"},
        metrics=["accuracy", "accuracy_mean_corrupted", "ece", "ece_mean_corrupted"],
    )
