"""AutoLabel: soft labels learned for each distance bucket, on ImageNet.

Variants: augmix, mixup, adversarial, adversarial_robust, randaugment, mit, cutmix, trivialaugment.

The AutoLabel paper's recipe, then a small network:

    python baselines/imagenet/autolabel.py --data_dir=DATA
    python baselines/imagenet/autolabel.py --data_dir=DATA \\
        --config=configs/imagenet/autolabel.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="imagenet/autolabel")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
