"""AutoLabel: soft labels learned for each distance bucket, on CIFAR-10 or CIFAR-100.

Variants: augmix, mixup, adversarial, adversarial_robust, randaugment, mit, cutmix, trivialaugment.

The AutoLabel paper's recipe, then one that takes minutes on a CPU:

    python baselines/cifar/autolabel.py --data_dir=DATA \\
        --config=configs/cifar100/autolabel.py
    python baselines/cifar/autolabel.py --data_dir=DATA \\
        --config=configs/cifar100/autolabel.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="cifar10/autolabel")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
