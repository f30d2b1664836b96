"""AugMix, RandAugment and TrivialAugment, with fixed labels.

Data: ImageNet. Variants: standard, label_smoothing, jsd, randaugment, trivialaugment.

Under the AutoLabel paper's recipe:

    python baselines/imagenet/augmix.py --data_dir=DATA
"""

from ml_collections import ConfigDict

from calib_jax.experiment import families, make_config


def get_config(words: str = "") -> ConfigDict:
    variants = families.augmix(smoothing=0.01, severity=1.0)
    return make_config("imagenet", variants, words)
