"""The AutoLabel paper's sweep of the training radius, from C.3, under attack at 0.03.

calib-jax sweep autolabel_robustness --output_dir=DIR --data_dir=DATA

The table has each method's most robust radius, selected by the same attack on validation. The
report plots every radius.
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    radii = [0.01, 0.02, 0.03, 0.05, 0.1]

    def swept(config: str, key: str, metric: str = "accuracy") -> dict[str, Any]:
        return papers.variant(config, sweep={key: radii}, select=f"validation_pgd_0.03/{metric}")

    variants = {
        "PGD training": swept("adversarial:standard", "method.augmentation.eps"),
        "CCAT": swept("adversarial:ccat", "method.eps", "error_after_rejection"),
        "AutoLabel": swept("autolabel:adversarial_robust", "method.augmentation.eps"),
    }
    keys = {
        "evaluation.attack_eps": [0.03],
        "evaluation.attack_validation": True,
        "evaluation.attack_objectives": ["cross_entropy", "margin", "confidence"],
    }
    attacked = [f"test_pgd_0.03/{name}" for name in ("accuracy", "error_after_rejection")]
    settings = [(data, "wide_resnet") for data in ("cifar10", "cifar100")]
    return papers.study(
        words, "wrn", settings, variants, keys=keys, metrics=["accuracy", "ece", *attacked]
    )
