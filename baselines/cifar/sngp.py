"""SNGP, on CIFAR-10 or CIFAR-100.

Variants: standard, augmix.

uncertainty-baselines' recipe, then one that takes minutes on a CPU:

    python baselines/cifar/sngp.py --data_dir=DATA \\
        --config=configs/cifar100/sngp.py
    python baselines/cifar/sngp.py --data_dir=DATA \\
        --config=configs/cifar100/sngp.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="cifar10/sngp")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
