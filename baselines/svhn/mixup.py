"""Mixup and its ablations, on SVHN.

Variants: standard, dt, to, sc, io, regmixup, cutmix.

The MIT paper's recipe, then a small network:

    python baselines/svhn/mixup.py --data_dir=DATA
    python baselines/svhn/mixup.py --data_dir=DATA \\
        --config=configs/svhn/mixup.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="svhn/mixup")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
