"""Plain training, and the losses that replace cross-entropy, on CIFAR-10 or CIFAR-100.

Variants: erm, label_smoothing, focal, brier, mmce, dca.

The MIT paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/deterministic.py --data_dir=DATA \\
        --config=configs/cifar100/deterministic.py:resnet
    python baselines/cifar/deterministic.py --data_dir=DATA \\
        --config=configs/cifar100/deterministic.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="cifar10/deterministic")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
