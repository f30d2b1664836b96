"""Predictors that are made from a trained run, on a part of CIFAR-10. From the repository's root:

calib-jax sweep benchmarks/posthoc_study.py --output_dir=DIR --data_dir=DATA
calib-jax table DIR --ensembles --format=latex
"""

from typing import Any


def get_study() -> dict[str, Any]:
    config = "cifar10/deterministic:erm,small"
    student = {"method.name": "benchmarks.distillation:distilled", "method.teacher": "{run:ERM}"}
    return {
        "description": "The small network on 5,000 CIFAR-10 images, and what can be made from it.",
        "variants": {
            "ERM": config,
            "Temperature": {"scaled": "ERM"},
            "TTA": {"from": "ERM", "keys": {"posthoc.name": "tta"}},
            "Laplace": {"from": "ERM", "keys": {"posthoc.name": "laplace"}},
            "Student": {"config": config, "keys": student},
        },
        "keys": {
            "data.train_size": 5000,
            "data.validation_size": 2000,
            "data.flip": True,
            "evaluation.corruptions": "generated",
            "evaluation.corruption_types": ["gaussian_noise", "contrast"],
            "evaluation.corruptions_size": 1000,
            "evaluation.ood": ["cifar100"],
            "evaluation.ood_size": 2000,
        },
        "metrics": [
            *("accuracy", "ece", "generated/ece_partial_mean_corrupted"),
            "ood/cifar100/auroc_entropy",
        ],
    }
