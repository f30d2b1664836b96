"""The AutoLabel paper's sweep of the training radius, from C.3, under attack at 0.03.

calib-jax sweep autolabel_robustness --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    radii = [0.01, 0.02, 0.03, 0.05, 0.1]
    variants = {
        "PGD training": papers.variant(
            "adversarial:standard", sweep={"method.augmentation.eps": radii}
        ),
        "CCAT": papers.variant("adversarial:ccat", sweep={"method.eps": radii}),
        "AutoLabel": papers.variant(
            "autolabel:adversarial_robust", sweep={"method.augmentation.eps": radii}
        ),
    }
    keys = {
        "evaluation.attack_eps": [0.03],
        "evaluation.attack_objectives": ["cross_entropy", "margin", "confidence"],
    }
    attacked = [f"test_pgd_0.03/{name}" for name in ("accuracy", "error_after_rejection")]
    settings = [(data, "wide_resnet") for data in ("cifar10", "cifar100")]
    return papers.study(
        words, "wrn", settings, variants, keys=keys, metrics=["accuracy", "ece", *attacked]
    )
