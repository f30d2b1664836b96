"""AutoLabel: soft labels learned for each distance bucket.

Data: ImageNet. Variants: augmix, mixup, adversarial, adversarial_robust, randaugment, mit, cutmix,
trivialaugment.

Under the AutoLabel paper's recipe:

    python baselines/imagenet/autolabel.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.autolabel(
        augmix_step_size=0.02,
        mixup_step_size=0.008,
        adversarial_step_size=0.01,
        robust_step_size=1.0,
        robust_eps=0.1,
        severity=1.0,
    )
    return make_config("imagenet", families.scaled_to_short_runs(variants), words)
