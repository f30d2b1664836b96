"""The AutoLabel paper's claims over adversarial training, at a CPU's scale, on CIFAR-10.

calib-jax sweep claims_adversarial --output_dir=DIR --data_dir=DATA

Every training and validation image is attacked in each epoch, so there are half as many as in
claims_autolabel.
"""

from typing import Any

from calib_jax.studies import paper_claims, papers


def get_study() -> dict[str, Any]:
    variants = {
        "Adversarial": papers.variant("adversarial:standard,small"),
        "Adversarial + AutoLabel": papers.variant("autolabel:adversarial,small"),
    }
    sizes = {"data.train_size": 2000, "data.validation_size": 500}
    return {
        "description": "PGD training: the small network, 2,000 training images and 30 epochs.",
        **paper_claims.autolabel_study(variants, sizes),
        "seeds": range(5),
    }
