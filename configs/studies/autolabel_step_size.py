"""The AutoLabel paper's sweeps of its step size, from C.1 and C.2, selected on validation.

calib-jax sweep autolabel_step_size --output_dir=DIR --data_dir=DATA

The appendix gives only the values that won, so the others are ours.
"""

from typing import Any

from calib_jax.studies import papers


def get_study(words: str = "") -> dict[str, Any]:
    def swept(name: str, baseline: str, values: list[float]) -> dict[str, Any]:
        sweep = {"method.step_size": values}
        return papers.variant(f"autolabel:{name}", sweep=sweep, select="ece", baseline=baseline)

    variants = {
        "AugMix": papers.variant("augmix:standard"),
        "AugMix + AutoLabel": swept("augmix", "AugMix", [0.005, 0.01, 0.02, 0.05, 0.1]),
        "mixup": papers.variant("mixup:standard", baseline="mixup"),
        "mixup + AutoLabel": swept("mixup", "mixup", [0.002, 0.005, 0.008, 0.02, 0.05]),
    }
    settings = [(data, "wide_resnet") for data in ("cifar10", "cifar100")]
    return papers.study(words, "wrn", settings, variants)
