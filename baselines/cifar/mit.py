"""Mixup Inference in Training: MIT-A and MIT-L, on CIFAR-10 or CIFAR-100.

Variants: a, l.

The MIT paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/mit.py --data_dir=DATA \\
        --config=configs/cifar100/mit.py:resnet
    python baselines/cifar/mit.py --data_dir=DATA \\
        --config=configs/cifar100/mit.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="cifar10/mit")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
