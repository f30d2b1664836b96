"""AutoLabel's claims against label smoothing and a temperature, at a CPU's scale, on CIFAR-10.

calib-jax sweep claims_autolabel_baselines --output_dir=DIR --data_dir=DATA

The training is that of claims_autolabel. These differences are much smaller than that study's, and
a pilot with its sizes and seeds decided none of them. So this one has other seeds, four times the
images to fit the temperature, and twice the corrupted images.

The smoothing had the lowest ECE among 0.05, 0.1, 0.15 and 0.2 on held-out training images, with
seed 100.
"""

from typing import Any

from calib_jax.studies import paper_claims, papers


def get_study() -> dict[str, Any]:
    variants = {
        "AugMix": papers.variant("augmix:standard,small"),
        "AugMix + AutoLabel": papers.variant("autolabel:augmix,small"),
        "AugMix + tuned LS": papers.variant("augmix:label_smoothing,small", {"smoothing": 0.15}),
        "AugMix + TS": {"scaled": "AugMix"},
    }
    sizes = {
        "data.train_size": 4000,
        "data.validation_size": 1000,
        "data.calibration_size": 20000,
        "evaluation.corruptions_size": 8000,
    }
    return {
        "description": "AutoLabel: the small network, 4,000 training images and 30 epochs.",
        **paper_claims.autolabel_study(variants, sizes),
        "seeds": range(10, 20),
        "claims": paper_claims.about(variants.keys() - {"AugMix"}),
    }
