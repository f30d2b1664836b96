"""Mixup and its ablations, on ImageNet.

Variants: standard, dt, to, sc, io, regmixup, cutmix.

The AutoLabel paper's recipe, then a small network:

    python baselines/imagenet/mixup.py --data_dir=DATA
    python baselines/imagenet/mixup.py --data_dir=DATA \\
        --config=configs/imagenet/mixup.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="imagenet/mixup")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
