"""Mixup and its ablations, on CIFAR-10 or CIFAR-100.

Variants: standard, dt, to, sc, io, regmixup, cutmix.

The MIT paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/mixup.py --data_dir=DATA \\
        --config=configs/cifar100/mixup.py:resnet
    python baselines/cifar/mixup.py --data_dir=DATA \\
        --config=configs/cifar100/mixup.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="cifar10/mixup")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
