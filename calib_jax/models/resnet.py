"""ResNets (He et al., 2016) for small images: a 3x3 stem and no max-pool, as in the MIT paper."""

from typing import Any

import flax.linen as nn
import jax

from calib_jax.models.network import Convolution, Head, Layers, Network, Part


class ResidualBlock(nn.Module):
    layers: Layers
    features: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        layers = self.layers
        y, features = x, self.features
        if self.bottleneck:
            y = nn.relu(layers.norm(layers.conv(y, features, 1), train))
        y = nn.relu(layers.norm(layers.conv(y, features, 3, self.stride), train))
        y = layers.conv(y, 4 * features, 1) if self.bottleneck else layers.conv(y, features, 3)
        y = layers.norm(y, train)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = layers.norm(layers.conv(x, y.shape[-1], 1, self.stride), train)
        return nn.relu(x.astype(y.dtype) + y)


class ResNet(Network):
    blocks: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers = Layers(self.dtype, self.axis_name)
        groups: list[list[Part]] = [
            [
                ResidualBlock(
                    layers, 64 * 2**group, 2 if group and not block else 1, self.bottleneck
                )
                for block in range(size)
            ]
            for group, size in enumerate(self.blocks)
        ]
        return Convolution(layers, 64), groups, Head(layers, self.num_classes)


def resnet18(num_classes: int, **options: Any) -> Network:
    """Basic blocks: 2, 2, 2, 2."""
    return ResNet(num_classes, **options)


def resnet50(num_classes: int, **options: Any) -> Network:
    """Bottleneck blocks: 3, 4, 6, 3."""
    return ResNet(num_classes, blocks=(3, 4, 6, 3), bottleneck=True, **options)


def resnet110(num_classes: int, **options: Any) -> Network:
    """Bottleneck blocks: 3, 4, 26, 3, as in the MIT paper: not the thin network of this name."""
    return ResNet(num_classes, blocks=(3, 4, 26, 3), bottleneck=True, **options)


def resnet152(num_classes: int, **options: Any) -> Network:
    """Bottleneck blocks: 3, 8, 36, 3."""
    return ResNet(num_classes, blocks=(3, 8, 36, 3), bottleneck=True, **options)
