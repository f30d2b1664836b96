"""Wide ResNets (Zagoruyko and Komodakis, 2016), laid out as in uncertainty-baselines."""

from typing import Any

import flax.linen as nn
import jax

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.models.network import Convolution, Head, Layers, Network, Part, dropout

_HE_NORMAL = nn.initializers.he_normal()


class PreActivationBlock(nn.Module):
    layers: Layers
    features: int
    stride: int
    dropout_rate: float
    channel_dropout_rate: float

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        def drop(x: jax.Array) -> jax.Array:
            return dropout(x, self.channel_dropout_rate, train, whole_channels=True)

        layers = self.layers
        y = layers.conv(drop(nn.relu(layers.norm(x, train))), self.features, 3, self.stride)
        y = dropout(y, self.dropout_rate, train)
        y = drop(layers.conv(drop(nn.relu(layers.norm(y, train))), self.features, 3))
        if self.stride > 1 or x.shape[-1] != self.features:
            x = drop(layers.conv(x, self.features, 1, self.stride))
        return x.astype(y.dtype) + y


class WideResNet(Network):
    depth: int = 28
    width: int = 10
    dropout_rate: float = 0.0
    channel_dropout_rate: float = 0.0

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers = Layers(
            self.dtype, self.axis_name, _HE_NORMAL, same_padding=True, family=self.family
        )
        rates = self.dropout_rate, self.channel_dropout_rate
        rest = [1] * ((self.depth - 4) // 6 - 1)  # the strides after a group's first block
        groups: list[list[Part]] = [
            [PreActivationBlock(layers, features * self.width, x, *rates) for x in [stride, *rest]]
            for features, stride in ((16, 1), (32, 2), (64, 2))
        ]
        stem = Convolution(layers, 16, activated=False, channel_dropout_rate=rates[1])
        return stem, groups, Head(layers, self.num_classes, activate_first=True)


def wide_resnet(
    num_classes: int,
    *,
    depth: int = 28,
    width: int = 10,
    dropout_rate: float = 0.0,
    channel_dropout_rate: float = 0.0,
    **options: Any,
) -> Network:
    """A wide residual network, WRN-`depth`-`width`.

    Args:
      num_classes: the number of classes, K.
      depth: the number of layers, which must be 6n + 4.
      width: the factor by which the channels are widened.
      dropout_rate: the rate of dropout after each block's first convolution.
      channel_dropout_rate: the rate at which whole channels are dropped: after the stem, both ReLUs
        of each block, its second convolution and any shortcut convolution.
      **options: fields of `Network`.

    Returns:
      A Linen module from `[B, H, W, C]` images to `[B, K]` logits.
    """
    checks.number("dropout_rate", dropout_rate, at_least=0, below=1)
    checks.number("channel_dropout_rate", channel_dropout_rate, at_least=0, below=1)
    checks.integer("depth", depth, at_least=10)
    checks.integer("width", width, at_least=1)
    if (depth - 4) % 6:
        raise InputError(f"depth must be 6n + 4, such as 16, 22, 28 or 40, got {depth}.")
    options |= {"dropout_rate": dropout_rate, "channel_dropout_rate": channel_dropout_rate}
    return WideResNet(num_classes, depth=depth, width=width, **options)
