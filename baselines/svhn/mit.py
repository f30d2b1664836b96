"""Mixup Inference in Training: MIT-A and MIT-L, on SVHN.

Variants: a, l.

The MIT paper's recipe, then a small network:

    python baselines/svhn/mit.py --data_dir=DATA
    python baselines/svhn/mit.py --data_dir=DATA \\
        --config=configs/svhn/mit.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="svhn/mit")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
