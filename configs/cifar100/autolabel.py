"""AutoLabel: soft labels learned for each distance bucket.

Data: CIFAR-100. Variants: augmix, mixup.

Under the AutoLabel paper's recipe:

    python baselines/cifar/autolabel.py --config=configs/cifar100/autolabel.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.autolabel(augmix_step_size=0.02, mixup_step_size=0.008)
    return make_config("cifar100", variants, words)
