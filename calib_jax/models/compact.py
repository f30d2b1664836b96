"""The most accurate network that we found for a few minutes of training on a CPU."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax._utils import checks
from calib_jax.models.network import Head, Layers, Network, Part


class Projection(nn.Module):
    """A convolution, BatchNorm and ReLU. `merges` first turns each 2x2 patch into channels."""

    layers: Layers
    features: int
    size: int = 1
    stride: int = 1
    merges: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.merges:  # on a CPU, a strided convolution's gradient costs several times as much
            x = jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)])
            _, height, width, channels = x.shape
            x = x.reshape(-1, height // 2, 2, width // 2, 2, channels).swapaxes(2, 3)
            x = x.reshape(-1, height // 2, width // 2, 4 * channels)
        x = self.layers.conv(x, self.features, self.size, self.stride)
        return nn.relu(self.layers.norm(x, train))


class Residual(nn.Module):
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return x + Projection(self.layers, x.shape[-1], 3)(x, train)


class Compact(Network):
    width: int = 64

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers, width = Layers(self.dtype, self.axis_name), self.width
        groups: list[list[Part]] = [
            [Residual(layers)],
            [Projection(layers, 2 * width, merges=True), Residual(layers)],
            [Projection(layers, 8 * width)],
        ]
        return Projection(layers, width, 7, 4), groups, Head(layers, self.num_classes)


def compact(num_classes: int, *, width: int = 64, **options: Any) -> Network:
    """A five-convolution residual network, which shrinks an image fourfold in its first layer.

    Args:
      num_classes: the number of classes, K.
      width: the channels of the first two convolutions. The others have 2, 2 and 8 times as many.
      **options: fields of `Network`.

    Returns:
      A Linen module from `[B, H, W, C]` images to `[B, K]` logits.
    """
    checks.integer("width", width, at_least=1)
    return Compact(num_classes, width=width, **options)
