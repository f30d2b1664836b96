"""A network that trains in minutes on two CPU cores."""

import functools
from typing import Any

import flax.linen as nn

from calib_jax._utils import checks
from calib_jax.models.network import Convolution, Head, Layers, Network, Part


class Small(Network):
    width: int = 32
    dropout_rate: float = 0.0
    channel_dropout_rate: float = 0.0

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers = Layers(self.dtype, self.axis_name, family=self.family)
        convolution = functools.partial(
            Convolution, layers, stride=2, channel_dropout_rate=self.channel_dropout_rate
        )
        stem = convolution(self.width)
        blocks = [convolution(self.width * k, dropout_rate=self.dropout_rate) for k in (2, 4)]
        # A pooled head would leave so small a network underconfident, with nothing to calibrate.
        return stem, [[block] for block in blocks], Head(layers, self.num_classes, flatten=True)


def small(
    num_classes: int,
    *,
    width: int = 32,
    dropout_rate: float = 0.0,
    channel_dropout_rate: float = 0.0,
    **options: Any,
) -> Network:
    """A small network: three stride-2 convolutions, and a linear head on the flattened features.

    Args:
      num_classes: the number of classes, K.
      width: the channels of the first convolution. The others have 2 and 4 times as many.
      dropout_rate: the rate of dropout after the second and third convolutions.
      channel_dropout_rate: the rate at which whole channels are dropped, after every convolution.
      **options: fields of `Network`.

    Returns:
      A Linen module from `[B, H, W, C]` images to `[B, K]` logits.
    """
    checks.integer("width", width, at_least=1)
    checks.number("dropout_rate", dropout_rate, at_least=0, below=1)
    checks.number("channel_dropout_rate", channel_dropout_rate, at_least=0, below=1)
    options |= {"dropout_rate": dropout_rate, "channel_dropout_rate": channel_dropout_rate}
    return Small(num_classes, width=width, **options)
