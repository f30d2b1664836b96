"""Our bet for the best single network on ImageNet, which no accelerator has run yet.

    python baselines/imagenet/recommended.py --data_dir=DATA \\
        --config=configs/imagenet/recommended.py
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="imagenet/recommended")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
