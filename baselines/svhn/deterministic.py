"""Plain training, and the losses that replace cross-entropy, on SVHN.

Variants: erm, label_smoothing, focal, brier, mmce, dca.

The MIT paper's recipe, then a small network:

    python baselines/svhn/deterministic.py --data_dir=DATA
    python baselines/svhn/deterministic.py --data_dir=DATA \\
        --config=configs/svhn/deterministic.py:small
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="svhn/deterministic")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
