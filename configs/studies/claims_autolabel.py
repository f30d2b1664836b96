"""The AutoLabel paper's claims over AugMix and mixup, at a CPU's scale, on CIFAR-10.

calib-jax sweep claims_autolabel --output_dir=DIR --data_dir=DATA
"""

from typing import Any

from calib_jax.studies import paper_claims, papers


def get_study() -> dict[str, Any]:
    variants = {
        "AugMix": papers.variant("augmix:standard,small"),
        "AugMix + AutoLabel": papers.variant("autolabel:augmix,small"),
        "mixup": papers.variant("mixup:standard,small"),
        "mixup + AutoLabel": papers.variant("autolabel:mixup,small", baseline="mixup"),
    }
    sizes = {"data.train_size": 4000, "data.validation_size": 1000}
    return {
        "description": "AutoLabel: the small network, 4,000 training images and 30 epochs.",
        **paper_claims.autolabel_study(variants, sizes),
    }
