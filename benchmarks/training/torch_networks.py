"""Our networks in PyTorch, each a sequence of the same stages."""

import itertools

import torch
from torch import nn

from benchmarks.training.workload import NUM_CLASSES, SIDE


class _Sum(nn.Module):
    def __init__(self, main: nn.Module, shortcut: nn.Module):
        super().__init__()
        self.main, self.shortcut = main, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.main(x) + self.shortcut(x)


def small() -> nn.Sequential:
    widths = itertools.pairwise((3, 32, 64, 128))
    stages = [nn.Sequential(_conv(a, b, 3, 2), *_activate(b)) for a, b in widths]
    head = nn.Sequential(nn.Flatten(), nn.Linear(128 * (SIDE // 8) ** 2, NUM_CLASSES))
    return nn.Sequential(*stages, head)


def resnet18() -> nn.Sequential:
    def block(a: int, b: int) -> nn.Module:
        stride = b // a
        main = [_conv(a, b, 3, stride), *_activate(b), _conv(b, b, 3), nn.BatchNorm2d(b)]
        shortcut = [_conv(a, b, 1, stride), nn.BatchNorm2d(b)] if a != b else []
        return nn.Sequential(_Sum(nn.Sequential(*main), nn.Sequential(*shortcut)), nn.ReLU(True))

    widths = itertools.pairwise((64, 64, 128, 256, 512))
    groups = [nn.Sequential(block(a, b), block(b, b)) for a, b in widths]
    return nn.Sequential(nn.Sequential(_conv(3, 64, 3), *_activate(64)), *groups, _head(512))


def wide_resnet() -> nn.Sequential:
    def block(a: int, b: int, stride: int = 1) -> nn.Module:
        main = nn.Sequential(*_activate(a), _conv(a, b, 3, stride), *_activate(b), _conv(b, b, 3))
        return _Sum(main, _conv(a, b, 1, stride) if a != b else nn.Identity())

    groups = [
        nn.Sequential(block(a, b, stride), *(block(b, b) for _ in range(3)))
        for a, b, stride in ((16, 160, 1), (160, 320, 2), (320, 640, 2))
    ]
    return nn.Sequential(_conv(3, 16, 3), *groups, nn.Sequential(*_activate(640), _head(640)))


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def _activate(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def _head(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, NUM_CLASSES))
