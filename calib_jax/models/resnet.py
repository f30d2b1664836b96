"""ResNets (He et al., 2016) for small images: a 3x3 stem and no max-pool, as in the MIT paper."""

from typing import Any

import flax.linen as nn
import jax

from calib_jax.models.network import Convolution, Head, Layers, Network, Part


class ResidualBlock(nn.Module):
    layers: Layers
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        layers = self.layers
        y = nn.relu(layers.norm(layers.conv(x, self.features, 3, self.stride), train))
        y = layers.norm(layers.conv(y, self.features, 3), train)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = layers.norm(layers.conv(x, y.shape[-1], 1, self.stride), train)
        return nn.relu(x.astype(y.dtype) + y)


class ResNet(Network):
    blocks: tuple[int, ...] = (2, 2, 2, 2)

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers = Layers(self.dtype, self.axis_name)
        groups: list[list[Part]] = [
            [
                ResidualBlock(layers, 64 * 2**group, 2 if group and not block else 1)
                for block in range(size)
            ]
            for group, size in enumerate(self.blocks)
        ]
        return Convolution(layers, 64), groups, Head(layers, self.num_classes)


def resnet18(num_classes: int, **options: Any) -> Network:
    """Basic blocks: 2, 2, 2, 2."""
    return ResNet(num_classes, **options)
