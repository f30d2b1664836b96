"""The AutoLabel paper's sweeps of label smoothing, from C.1 and C.3, selected on validation.

calib-jax sweep autolabel_smoothing --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    def swept(family: str, values: list[float]) -> dict[str, Any]:
        sweep = {"method.smoothing": values}
        return papers.variant(f"{family}:label_smoothing", sweep=sweep, select="ece")

    variants = {
        "AugMix + AutoLabel": papers.variant("autolabel:augmix"),
        "AugMix + LS": swept("augmix", [step / 100 for step in range(11)]),
        "Adversarial + AutoLabel": papers.variant(
            "autolabel:adversarial", baseline="Adversarial + AutoLabel"
        ),
        "Adversarial + LS": {
            **swept("adversarial", [0.1, 0.2, 0.3]),
            "baseline": "Adversarial + AutoLabel",
        },
    }
    settings = [(data, "wide_resnet") for data in ("cifar10", "cifar100")]
    return papers.study(words, "wrn", settings, variants)
