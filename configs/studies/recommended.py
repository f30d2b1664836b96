"""The `recommended` family on a CPU, beside AugMix and beside AugMix trained for as long.

calib-jax sweep recommended --output_dir=DIR --data_dir=DATA
"""

from typing import Any


def get_study() -> dict[str, Any]:
    def augmix(**keys: Any) -> dict[str, Any]:
        keys |= {"data.crop_padding": 2, "data.flip": True}
        return {"config": "cifar100/augmix:standard,small", "keys": keys}

    corrupted = [f"generated/{x}_mean_corrupted" for x in ("accuracy", "calibrated_ece")]
    return {
        "description": "The best that we can train on CIFAR-100 in half an hour on one core.",
        "variants": {
            "AugMix": augmix(),
            "AugMix, equal time": augmix(num_epochs=92),
            "Recommended": "cifar100/recommended:small",
        },
        "keys": {
            "evaluation.corruptions": "generated",
            "evaluation.corruptions_size": 2000,
            "evaluation.cost": True,
        },
        "metrics": ["accuracy", "ece", "calibrated_ece", *corrupted, "cost/inference_gflops"],
    }
