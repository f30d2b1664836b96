"""AutoLabel: soft labels learned for each distance bucket.

Data: your own, as a folder for each class, a manifest or an .npz. Variants: augmix, mixup,
adversarial, adversarial_robust, randaugment, mit, cutmix, trivialaugment.

From a pretrained network, then from scratch:

    calib-jax train --config=custom/autolabel:finetune --data_dir=PHOTOS
    calib-jax train --config=custom/autolabel --data_dir=PHOTOS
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
    return make_config("custom", families.scaled_to_short_runs(variants), words)
