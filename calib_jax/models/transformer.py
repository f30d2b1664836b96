"""Vision transformers: ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2023)."""

import re
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.models.network import Network, Part, check_pretrained, dropout
from calib_jax.models.resnet import IMAGENET_MOMENTS

_BASE = {"width": 768, "depth": 12, "num_heads": 12}
_LARGE = {"width": 1024, "depth": 24, "num_heads": 16}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "vit-base-patch16": {**_BASE, "patch_size": 16},
    "vit-large-patch16": {**_LARGE, "patch_size": 16},
    "dinov2-small": {"width": 384, "depth": 12, "num_heads": 6, "patch_size": 14},
    "dinov2-base": {**_BASE, "patch_size": 14},
    "dinov2-large": {**_LARGE, "patch_size": 14},
}
_NUM_GROUPS = 4  # of blocks, so that there are as many stages as in a ResNet
_SMALL_NORMAL = nn.initializers.truncated_normal(0.02)


class Embedding(nn.Module):
    """Cuts an image into patches, and gives `[B, 1 + patches, width]` with a class token first."""

    width: int
    patch_size: int
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if min(x.shape[1:3]) < self.patch_size:
            raise InputError(
                f"Images of {x.shape[1]} x {x.shape[2]} pixels are smaller than one patch. Raise "
                f"data.image_size to {self.patch_size}, or lower model.patch_size."
            )
        size = self.patch_size, self.patch_size
        x = nn.Conv(self.width, size, size, "VALID", dtype=self.dtype, name="patches")(x)
        x = x + self.param("positions", _SMALL_NORMAL, (1, *x.shape[1:]))
        token = self.param("class_token", _SMALL_NORMAL, (1, 1, self.width))
        token = jnp.broadcast_to(token, (x.shape[0], 1, self.width))
        return jnp.concatenate([token, x.reshape(x.shape[0], -1, self.width)], axis=1)


class Block(nn.Module):
    """The tokens between blocks stay in float32, whatever the dtype of the computation."""

    num_heads: int
    is_dinov2: bool
    dropout_rate: float
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        width = x.shape[-1]

        def dense(name: str, y: jax.Array, features: int = width) -> jax.Array:
            return nn.Dense(features, dtype=self.dtype, kernel_init=_SMALL_NORMAL, name=name)(y)

        def add(x: jax.Array, branch: jax.Array, scale_name: str) -> jax.Array:
            if self.is_dinov2:
                branch *= self.param(scale_name, nn.initializers.ones, (width,))[None, None]
            return x + dropout(branch, self.dropout_rate, train)

        y = _layer_norm("attention_norm", self.is_dinov2)(x)
        query, key, value = (
            dense(name, y).reshape(*x.shape[:2], self.num_heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = (query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3)
        y = nn.softmax(scores.astype(jnp.float32)).astype(value.dtype) @ value
        x = add(x, dense("projection", y.swapaxes(1, 2).reshape(x.shape)), "attention_gain")
        y = dense("hidden", _layer_norm("mlp_norm", self.is_dinov2)(x), 4 * width)
        return add(x, dense("output", _gelu(y)), "mlp_gain")


class TokenHead(nn.Module):
    """Classifies the class token. DINOv2 joins the mean of the patches' tokens to it."""

    num_classes: int
    is_dinov2: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = _layer_norm("norm", self.is_dinov2)(x)
        features = jax.lax.index_in_dim(x, 0, axis=1, keepdims=False)
        if self.is_dinov2:
            patches = jax.lax.slice_in_dim(x, 1, None, axis=1)
            features = jnp.concatenate([features, patches.mean(axis=1)], axis=1)
        return nn.Dense(self.num_classes, kernel_init=nn.initializers.normal(0.01))(features)


class VisionTransformer(Network):
    width: int = 768
    depth: int = 12
    num_heads: int = 12
    patch_size: int = 16
    is_dinov2: bool = False
    dropout_rate: float = 0.0
    pretrained: str | None = None

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        groups: list[list[Part]] = [
            [Block(self.num_heads, self.is_dinov2, self.dropout_rate, self.dtype) for _ in numbers]
            for numbers in np.array_split(range(self.depth), min(self.depth, _NUM_GROUPS))
        ]
        stem = Embedding(self.width, self.patch_size, self.dtype)
        return stem, groups, TokenHead(self.num_classes, self.is_dinov2)


def vit(
    num_classes: int,
    *,
    pretrained: str | bool | None = None,
    architecture: str | None = None,
    width: int | None = None,
    depth: int | None = None,
    num_heads: int | None = None,
    patch_size: int | None = None,
    dropout_rate: float = 0.0,
    **options: Any,
) -> Network:
    """Creates a vision transformer, whose stages are the embedding, four groups and the head.

    Args:
      num_classes: the number of classes, K.
      pretrained: the weights that a run starts from: a Hugging Face name such as
        "google/vit-base-patch16-224" or "facebook/dinov2-small" (which True means), or a local
        safetensors file or folder with the same names. A run reads the normalisation and resizing
        from the config beside them.
      architecture: "vit-base-patch16", "vit-large-patch16", "dinov2-small", "dinov2-base" or
        "dinov2-large". The default is the one that `pretrained` spells, or else the first.
      width, depth, num_heads, patch_size: these replace the architecture's own.
      dropout_rate: the rate of dropout on each block's two branches.
      **options: other fields of `Network`, such as `dtype`.

    Returns:
      A `Network`.
    """
    check_pretrained(pretrained)
    if pretrained is True:
        name = architecture or "dinov2-small"
        pretrained = f"facebook/{name}" if name.startswith("dinov2") else f"google/{name}-224"
    architecture = architecture or _architecture_in(pretrained or "")
    checks.choice("architecture", architecture, ARCHITECTURES)
    given = {"width": width, "depth": depth, "num_heads": num_heads, "patch_size": patch_size}
    sizes: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
    sizes = ARCHITECTURES[architecture] | sizes
    for name, size in sizes.items():
        checks.integer(name, size, at_least=1)
    if sizes["width"] % sizes["num_heads"]:
        raise InputError(
            f"width is {sizes['width']}, which the {sizes['num_heads']} heads don't divide."
        )
    checks.number("dropout_rate", dropout_rate, at_least=0, below=1)
    is_dinov2 = architecture.startswith("dinov2")
    if pretrained:
        options = {**usual_moments(is_dinov2), **options, "pretrained": pretrained}
    return VisionTransformer(
        num_classes, is_dinov2=is_dinov2, dropout_rate=dropout_rate, **sizes, **options
    )


def usual_moments(is_dinov2: bool) -> dict[str, Any]:
    return IMAGENET_MOMENTS if is_dinov2 else {"mean": (0.5,) * 3, "std": (0.5,) * 3}


def _architecture_in(source: str) -> str:
    spelled = re.sub(r"[\W_]+", "-", source.lower())
    named = [name for name in ARCHITECTURES if name in spelled]
    return named[0] if named else "dinov2-small" if "dinov2" in spelled else "vit-base-patch16"


def _layer_norm(name: str, is_dinov2: bool) -> nn.LayerNorm:
    # The fast variance loses precision on the huge activations that a few tokens have.
    return nn.LayerNorm(1e-6 if is_dinov2 else 1e-12, use_fast_variance=False, name=name)


def _gelu(x: jax.Array) -> jax.Array:
    """The exact GELU. On a CPU, `erf` is much faster than the `erfc` that `nn.gelu` calls."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))
