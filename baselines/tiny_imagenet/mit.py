"""Mixup Inference in Training: MIT-A and MIT-L, on Tiny-ImageNet.

Variants: a, l.

The MIT paper's recipe, then a small network:

    python baselines/tiny_imagenet/mit.py --data_dir=DATA
    python baselines/tiny_imagenet/mit.py --data_dir=DATA \\
        --config=configs/tiny_imagenet/mit.py:small

Its rows that start from torchvision's ImageNet weights:

    python baselines/tiny_imagenet/mit.py --data_dir=DATA \\
        --config.model.pretrained=timm/resnet18.tv_in1k
"""

from absl import app

from calib_jax.cli import launcher

launcher.define_flags(default_config="tiny_imagenet/mit")


def main(argv: list[str]) -> int:
    return launcher.run(argv)


if __name__ == "__main__":
    app.run(main, flags_parser=launcher.parse_flags)
