"""The MIT paper's claims at a CPU's scale, on CIFAR-10 and on Fashion-MNIST.

calib-jax sweep claims_mit --output_dir=DIR --data_dir=DATA

The setting was chosen on held-out training images, with seed 100, as one in which ERM fits its
training set and mixup loses no accuracy.
"""

from typing import Any

from calib_jax.studies import paper_claims, papers


def get_study() -> dict[str, Any]:
    variants = {
        "ERM": papers.variant("deterministic:erm,small"),
        "mixup (0.1)": papers.variant("mixup:standard,small", {"concentration": 0.1}),
        "mixup": papers.variant("mixup:standard,small"),
        "MIT-A": papers.variant("mit:a,small"),
        "mixup-TO": papers.variant("mixup:to,small"),
        "MIT-A, halves": papers.variant("mit:a,small", {"pairing": "halves"}),
        "mixup-DT": papers.variant("mixup:dt,small"),
        "MIT-L": papers.variant("mit:l,small"),
        "MIT-L, halves": papers.variant("mit:l,small", {"pairing": "halves"}),
    }
    fashion = {"data.name": "fashion_mnist", "data.crop_padding": 1}
    return {
        "description": "Mixup and MIT: the small network, 2,000 training images and 80 epochs.",
        "variants": variants,
        "settings": {
            "CIFAR-10": {"data": "cifar10", "keys": {"data.crop_padding": 2}},
            "Fashion-MNIST": {"data": "quickstart", "keys": fashion},
        },
        "keys": {
            "num_epochs": 80,
            "batch_size": 64,
            "dtype": "bfloat16",
            "data.flip": True,
            "data.train_size": 2000,
            "data.validation_size": 0,
            "data.calibration_size": 20_000,
            "data.test_on_unused": True,
            "evaluation.temperature_objective": "ece",
        },
        "seeds": range(10),
        "metrics": [
            *("accuracy", "ece", "calibrated_ece", "calibrated_adaptive_ece"),
            "calibrated_negative_log_likelihood",
        ],
        "claims": paper_claims.about(variants),
    }
