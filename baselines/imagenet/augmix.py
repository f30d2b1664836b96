"""AugMix, RandAugment and TrivialAugment, with fixed labels, on ImageNet.

Variants: standard, label_smoothing, jsd, randaugment, trivialaugment.

The AutoLabel paper's recipe, then a small network:

    python baselines/imagenet/augmix.py --data_dir=DATA
    python baselines/imagenet/augmix.py --data_dir=DATA \\
        --config=configs/imagenet/augmix.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="imagenet/augmix")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
