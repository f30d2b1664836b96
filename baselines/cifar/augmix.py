"""AugMix, RandAugment and TrivialAugment, with fixed labels, on CIFAR-10 or CIFAR-100.

Variants: standard, label_smoothing, jsd, randaugment, trivialaugment.

The AutoLabel paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/augmix.py --data_dir=DATA \\
        --config=configs/cifar100/augmix.py
    python baselines/cifar/augmix.py --data_dir=DATA \\
        --config=configs/cifar100/augmix.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="cifar10/augmix")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
