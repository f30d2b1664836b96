"""AutoLabel: soft labels learned for each distance bucket.

Data: CIFAR-10. Variants: augmix, mixup, adversarial, adversarial_robust, randaugment, mit, cutmix,
trivialaugment.

Under the AutoLabel paper's recipe:

    python baselines/cifar/autolabel.py --config=configs/cifar10/autolabel.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.autolabel(
        augmix_step_size=0.01,
        mixup_step_size=0.005,
        adversarial_step_size=0.5,
        robust_step_size=0.05,
        robust_eps=0.01,
    )
    return make_config("cifar10", families.scaled_to_short_runs(variants), words)
