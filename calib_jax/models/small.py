"""A network that trains in minutes on two CPU cores."""

from typing import Any

import flax.linen as nn

from calib_jax import _checks
from calib_jax.models.network import Convolution, Head, Layers, Network, Part


class Small(Network):
    width: int = 32

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers = Layers(self.dtype, self.axis_name)
        stem, *blocks = (Convolution(layers, self.width * k, stride=2) for k in (1, 2, 4))
        # A pooled head would leave so small a network underconfident, with nothing to calibrate.
        return stem, [[block] for block in blocks], Head(layers, self.num_classes, flatten=True)


def small(num_classes: int, *, width: int = 32, **options: Any) -> Network:
    """Three stride-2 convolutions of 1, 2 and 4 times `width` channels, and a flattening head."""
    _checks.integer("width", width, at_least=1)
    return Small(num_classes, width=width, **options)
