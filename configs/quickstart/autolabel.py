"""AutoLabel: soft labels learned for each distance bucket.

Data: the embedded Fashion-MNIST sample. Variants: augmix, mixup, adversarial, adversarial_robust,
randaugment, mit, cutmix, trivialaugment.

    calib-jax train --config=quickstart/autolabel
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.autolabel(
        augmix_step_size=0.02,
        mixup_step_size=0.008,
        adversarial_step_size=0.5,
        robust_step_size=0.05,
        robust_eps=0.1,
    )
    return make_config("quickstart", families.scaled_to_short_runs(variants), words)
