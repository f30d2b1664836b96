"""Mixup and its ablations, on Tiny-ImageNet.

Variants: standard, dt, to, sc, io, regmixup, cutmix.

The MIT paper's recipe, then a small network:

    python baselines/tiny_imagenet/mixup.py --data_dir=DATA
    python baselines/tiny_imagenet/mixup.py --data_dir=DATA \\
        --config=configs/tiny_imagenet/mixup.py:small

Its rows that start from torchvision's ImageNet weights:

    python baselines/tiny_imagenet/mixup.py --data_dir=DATA \\
        --config.model.pretrained=timm/resnet18.tv_in1k
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="tiny_imagenet/mixup")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
