"""DenseNet-121 (Huang et al., 2017) for small images."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax.models.network import Convolution, Head, Layers, Network, Part

_GROWTH = 32


class DenseLayer(nn.Module):
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        layers = self.layers
        y = layers.conv(nn.relu(layers.norm(x, train)), 4 * _GROWTH, 1)
        y = layers.conv(nn.relu(layers.norm(y, train)), _GROWTH, 3)
        return jnp.concatenate([x.astype(y.dtype), y], axis=-1)


class Transition(nn.Module):
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = self.layers.conv(nn.relu(self.layers.norm(x, train)), x.shape[-1] // 2, 1)
        return nn.avg_pool(x, (2, 2), (2, 2), "SAME", count_include_pad=False)


class DenseNet(Network):
    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        layers = Layers(self.dtype, self.axis_name)
        groups: list[list[Part]] = [[DenseLayer(layers) for _ in range(n)] for n in (6, 12, 24, 16)]
        for group in groups[:-1]:
            group.append(Transition(layers))
        stem = Convolution(layers, 2 * _GROWTH, activated=False)
        return stem, groups, Head(layers, self.num_classes, activate_first=True)


def densenet121(num_classes: int, **options: Any) -> Network:
    """Creates a DenseNet-121 for small images, with dense blocks of 6, 12, 24 and 16 layers.

    Each dense block forms one stage, together with the transition that follows it.

    Args:
      num_classes: the number of classes, K.
      **options: other fields of `Network`, such as `dtype`.

    Returns:
      A `Network`.
    """
    return DenseNet(num_classes, **options)
