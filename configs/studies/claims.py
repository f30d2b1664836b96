"""Both papers' claims under the small recipe: on the embedded data, or on the data that is named.

calib-jax sweep claims --output_dir=DIR
calib-jax sweep claims:cifar100 --output_dir=DIR --data_dir=DATA
"""

from typing import Any


def get_study(words: str = "quickstart") -> dict[str, Any]:
    def variant(config: str, baseline: str = "ERM", **keys: Any) -> dict[str, Any]:
        return {"config": f"{words}/{config},small", "baseline": baseline, "keys": {"method": keys}}

    variants = {
        "ERM": variant("deterministic:erm"),
        "mixup": variant("mixup:standard"),
        "MIT-A": variant("mit:a"),
        "MIT-A, halves": variant("mit:a", "MIT-A", pairing="halves"),
        "AugMix": variant("augmix:standard"),
        "AugMix + LS": variant("augmix:label_smoothing", "AugMix"),
        "AugMix + TS": {"scaled": "AugMix", "baseline": "AugMix"},
        "AugMix + AutoLabel": variant("autolabel:augmix", "AugMix"),
        "AugMix + AutoLabel, one bucket": variant(
            "autolabel:augmix", "AugMix + AutoLabel", update="one_bucket"
        ),
    }
    corrupted = [f"generated/{name}_mean_corrupted" for name in ("accuracy", "ece")]
    return {
        "description": "Both papers' claims, with the small recipe and generated corruptions.",
        "variants": variants,
        "keys": {"evaluation.corruptions": "generated", "evaluation.corruptions_size": 2000},
        "metrics": ["accuracy", "ece", "calibrated_ece", *corrupted],
    }
