"""The README's study: both papers' methods and their baselines, on the embedded Fashion-MNIST.

calib-jax sweep quickstart --output_dir=runs/study
"""

from typing import Any


def get_study() -> dict[str, Any]:
    return {
        "description": "Five methods on 5,000 Fashion-MNIST images, with the small recipe.",
        "variants": {
            "ERM": "quickstart/deterministic",
            "mixup": "quickstart/mixup",
            "MIT-A": "quickstart/mit",
            "AugMix": "quickstart/augmix",
            "AugMix + AutoLabel": {"config": "quickstart/autolabel", "baseline": "AugMix"},
        },
        "seeds": [0, 1, 2],
    }
