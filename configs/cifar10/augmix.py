"""AugMix, RandAugment and TrivialAugment, with fixed labels.

Data: CIFAR-10. Variants: standard, label_smoothing, jsd, randaugment, trivialaugment.

Under the AutoLabel paper's recipe:

    python baselines/cifar/augmix.py --config=configs/cifar10/augmix.py \\
        --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.augmix(smoothing=0.01)
    return make_config("cifar10", variants, words)
