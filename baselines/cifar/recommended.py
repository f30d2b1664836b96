"""The best single network that we know how to train, on CIFAR-10 or CIFAR-100.

For a CPU, then our untested bet for a GPU:

    python baselines/cifar/recommended.py --data_dir=DATA \\
        --config=configs/cifar100/recommended.py:small
    python baselines/cifar/recommended.py --data_dir=DATA \\
        --config=configs/cifar100/recommended.py
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="cifar10/recommended")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
