"""ResNets (He et al., 2016), with the MIT paper's stem for small images or with ImageNet's."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax._jax import placement
from calib_jax._utils import checks
from calib_jax.models.network import Convolution, Head, Layers, Network, Part, check_pretrained

IMAGENET_MOMENTS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class ImageNetStem(nn.Module):
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.relu(self.layers.norm(self.layers.conv(x, 64, 7, stride=2), train))
        # A GPU's repeatable kernel for max_pool's gradient is a serial loop.
        if placement.is_deterministic():
            return max_pool_by_slices(x)
        return nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])


def max_pool_by_slices(x: jax.Array) -> jax.Array:
    """The stem's 3x3 max-pool of stride 2, whose gradient needs no scatter."""

    def larger(first: jax.Array, second: jax.Array) -> jax.Array:
        # As in max_pool, the first of tied values gets the gradient. jnp.maximum would share it.
        return jnp.where((first >= second) | jnp.isnan(first), first, second)

    _, height, width, _ = x.shape
    padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-jnp.inf)
    rows = [jax.lax.slice_in_dim(padded, i, i + height, stride=2, axis=1) for i in range(3)]
    slices = [
        jax.lax.slice_in_dim(row, j, j + width, stride=2, axis=2) for row in rows for j in range(3)
    ]
    return functools.reduce(larger, slices)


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
    imagenet_stem: bool = False
    pretrained: str | None = None

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        if self.imagenet_stem:
            layers = Layers(self.dtype, self.axis_name, nn.initializers.he_normal())
            stem: Part = ImageNetStem(layers)
            head = Head(layers, self.num_classes, kernel_init=nn.initializers.normal(0.01))
        else:
            layers = Layers(self.dtype, self.axis_name)
            stem, head = Convolution(layers, 64), Head(layers, self.num_classes)
        groups: list[list[Part]] = []
        for group, size in enumerate(self.blocks):
            features, strides = 64 * 2**group, [2 if group else 1, *[1] * (size - 1)]
            groups.append([ResidualBlock(layers, features, x, self.bottleneck) for x in strides])
        return stem, groups, head


def resnet18(
    num_classes: int,
    *,
    imagenet_stem: bool = False,
    pretrained: str | bool | None = None,
    **options: Any,
) -> Network:
    """Creates a ResNet-18, with groups of 2, 2, 2 and 2 basic blocks.

    Args:
      num_classes: the number of classes, K.
      imagenet_stem: whether to start with a 7x7 convolution and a max-pool, each of stride 2, and
        use He initialisation. The default, for small images, is one 3x3 convolution and PyTorch's
        default initialisation.
      pretrained: the weights that a run starts from: a safetensors file, a Hugging Face name, or
        True for timm's `a1_in1k` weights of this depth. It implies ImageNet's stem and
        normalisation.
      **options: other fields of `Network`, such as `dtype`.

    Returns:
      A `Network`.
    """
    return _resnet(18, (2, 2, 2, 2), num_classes, imagenet_stem, pretrained, options)


def resnet50(
    num_classes: int,
    *,
    imagenet_stem: bool = False,
    pretrained: str | bool | None = None,
    **options: Any,
) -> Network:
    """Creates a ResNet-50, with groups of 3, 4, 6 and 3 bottleneck blocks.

    Args:
      num_classes: the number of classes, K.
      imagenet_stem, pretrained: as for `resnet18`.
      **options: other fields of `Network`, such as `dtype`.

    Returns:
      A `Network`.
    """
    return _resnet(50, (3, 4, 6, 3), num_classes, imagenet_stem, pretrained, options)


def resnet110(num_classes: int, **options: Any) -> Network:
    """Creates the MIT paper's ResNet-110, with groups of 3, 4, 26 and 3 bottleneck blocks.

    This is not the narrow CIFAR network of the same name by He et al.

    Args:
      num_classes: the number of classes, K.
      **options: other fields of `Network`, such as `dtype`.

    Returns:
      A `Network`.
    """
    return ResNet(num_classes, blocks=(3, 4, 26, 3), bottleneck=True, **options)


def resnet152(
    num_classes: int,
    *,
    imagenet_stem: bool = False,
    pretrained: str | bool | None = None,
    **options: Any,
) -> Network:
    """Creates a ResNet-152, with groups of 3, 8, 36 and 3 bottleneck blocks.

    Args:
      num_classes: the number of classes, K.
      imagenet_stem, pretrained: as for `resnet18`.
      **options: other fields of `Network`, such as `dtype`.

    Returns:
      A `Network`.
    """
    return _resnet(152, (3, 8, 36, 3), num_classes, imagenet_stem, pretrained, options)


def _resnet(
    depth: int,
    blocks: tuple[int, ...],
    num_classes: int,
    imagenet_stem: bool,
    pretrained: str | bool | None,
    options: dict[str, Any],
) -> Network:
    checks.boolean("imagenet_stem", imagenet_stem)
    check_pretrained(pretrained)
    if pretrained:
        source = f"timm/resnet{depth}.a1_in1k" if pretrained is True else pretrained
        options = {**IMAGENET_MOMENTS, **options, "pretrained": source}
    stem = imagenet_stem or bool(pretrained)
    return ResNet(num_classes, blocks=blocks, bottleneck=depth > 18, imagenet_stem=stem, **options)
