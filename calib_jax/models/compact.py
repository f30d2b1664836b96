"""The most accurate network that we found for up to half an hour of training on a CPU."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax._utils import checks
from calib_jax.models.network import Head, Layers, Network, Part


def _patches(x: jax.Array, fill: float) -> jax.Array:
    """Pads `[B, H, W, C]` to even sides, and splits it as `[B, H / 2, 2, W / 2, 2, C]`."""
    padding = [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)]
    x = jnp.pad(x, padding, constant_values=fill)
    _, height, width, channels = x.shape
    return x.reshape(-1, height // 2, 2, width // 2, 2, channels)


class Projection(nn.Module):
    """A convolution, BatchNorm and ReLU.

    `merges` turns each 2x2 patch of the input into channels, and `pools` keeps the largest value in
    each 2x2 patch of the convolution's output.
    """

    layers: Layers
    features: int
    size: int = 1
    stride: int = 1
    merges: bool = False
    pools: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.merges:  # on a CPU, a strided convolution's gradient costs several times as much
            x = _patches(x, 0).swapaxes(2, 3)
            x = x.reshape(*x.shape[:3], -1)
        x = self.layers.conv(x, self.features, self.size, self.stride)
        if self.pools:  # nn.max_pool's gradient is slow on a CPU
            x = _patches(x, -jnp.inf).max(axis=(2, 4))
        return nn.relu(self.layers.norm(x, train))


class Residual(nn.Module):
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return x + Projection(self.layers, x.shape[-1], 3)(x, train)


class Compact(Network):
    width: int = 64
    max_pool: bool = False

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers, width = Layers(self.dtype, self.axis_name), self.width
        groups: list[list[Part]] = [
            [Residual(layers)],
            [Projection(layers, 2 * width, merges=True), Residual(layers)],
            [Projection(layers, 8 * width)],
        ]
        size, stride = (5, 2) if self.max_pool else (7, 4)
        stem = Projection(layers, width, size, stride, pools=self.max_pool)
        return stem, groups, Head(layers, self.num_classes)


def compact(
    num_classes: int, *, width: int = 64, max_pool: bool = False, **options: Any
) -> Network:
    """A five-convolution residual network, which shrinks an image fourfold in its first layer.

    Args:
      num_classes: the number of classes, K.
      width: the channels of the first two convolutions. The others have 2, 2 and 8 times as many.
      max_pool: whether the first layer has a stride of 2 and a max-pool, instead of a stride of 4.
      **options: fields of `Network`.

    Returns:
      A Linen module from `[B, H, W, C]` images to `[B, K]` logits.
    """
    checks.integer("width", width, at_least=1)
    checks.boolean("max_pool", max_pool)
    return Compact(num_classes, width=width, max_pool=max_pool, **options)
