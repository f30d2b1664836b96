"""The base class and layers of our networks: a stem, groups of blocks and a head."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax._jax.platforms import materialized
from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.models.family import Family, repeat_rows

Part = Callable[..., jax.Array]  # called as part(x, train=...)

# PyTorch's default: uniform within 1 / sqrt(fan_in).
TORCH_UNIFORM = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_PLAIN = Family()


@dataclasses.dataclass(frozen=True)
class Layers:
    """Creates layers with one network's settings. Use it inside an `nn.compact` method."""

    dtype: Any
    axis_name: str | None
    kernel_init: Any = TORCH_UNIFORM
    same_padding: bool = False  # TensorFlow's padding, which is uneven at stride 2
    family: Family = _PLAIN

    def conv(self, x: jax.Array, features: int, size: int, stride: int = 1) -> jax.Array:
        layer = nn.Conv(
            features,
            (size, size),
            stride,
            "SAME" if self.same_padding else size // 2,
            use_bias=False,
            dtype=self.dtype,
            kernel_init=self.kernel_init,
        )
        if self.dtype == jnp.bfloat16:  # a CPU stores the values anyway, to convert them
            return self.family.conv(layer, x)
        # The weights' gradient transposes both sides, slowly if BatchNorm is fused into that.
        return materialized(self.family.conv(layer, materialized(x)))

    def norm(self, x: jax.Array, train: bool) -> jax.Array:
        return nn.BatchNorm(
            not train, momentum=0.9, epsilon=1e-5, dtype=self.dtype, axis_name=self.axis_name
        )(x)


def dropout(x: jax.Array, rate: float, train: bool, *, whole_channels: bool = False) -> jax.Array:
    shared_axes = (1, 2) if whole_channels else ()
    return nn.Dropout(rate, shared_axes, deterministic=not train)(x) if rate else x


class Convolution(nn.Module):
    """A 3x3 convolution, then BatchNorm and ReLU if `activated`, then optional dropout."""

    layers: Layers
    features: int
    stride: int = 1
    activated: bool = True
    dropout_rate: float = 0.0
    channel_dropout_rate: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = self.layers.conv(x, self.features, 3, self.stride)
        x = nn.relu(self.layers.norm(x, train)) if self.activated else x
        x = dropout(x, self.dropout_rate, train)
        return dropout(x, self.channel_dropout_rate, train, whole_channels=True)


class Head(nn.Module):
    """Global average pooling (or flattening), then a dense layer that gives float32 logits."""

    layers: Layers
    num_classes: int
    activate_first: bool = False
    flatten: bool = False
    kernel_init: Any = None  # by default, the layers' own

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.activate_first:
            x = nn.relu(self.layers.norm(x, train))
        x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        x = x.reshape(x.shape[0], -1) if self.flatten else x.mean(axis=(1, 2))
        bound = x.shape[-1] ** -0.5 if self.layers.kernel_init is TORCH_UNIFORM else 0
        self.sow("intermediates", "pooled", x)
        dense = functools.partial(
            nn.Dense,
            kernel_init=self.kernel_init or self.layers.kernel_init,
            bias_init=lambda key, shape, dtype: jax.random.uniform(
                key, shape, dtype, -bound, bound
            ),
        )
        return self.layers.family.head(dense, x, self.num_classes, train)


class Network(nn.Module):
    """A network that maps `[B, H, W, C]` images in [0, 1] to `[B, K]` float32 logits.

    It is called as `model(x, train)`.

    Attributes:
      num_classes: the number of classes, K.
      mean, std: the images are normalised as `(x - mean) / std`. Each holds one value, or one for
        each channel.
      dtype: the dtype of the computation. Parameters stay in float32.
      axis_name: the device axis over which BatchNorm averages its statistics, or None.
      stage_per_block: whether each block is a stage, instead of each group of blocks. The
        parameters are the same either way.
      remat: whether to use gradient checkpointing, which stores only each block's input and
        recomputes the rest in the backward pass. It saves memory for about a third more arithmetic.
      frozen_stages: how many stages, from the first, a run doesn't train. A negative number counts
        from the end, so -1 trains only the head. Frozen stages always run in evaluation mode.
      family: what a run's `uncertainty` keys change in the network.
    """

    num_classes: int
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    dtype: Any = jnp.float32
    axis_name: str | None = None
    stage_per_block: bool = False
    remat: bool = False
    frozen_stages: int = 0
    family: Family = _PLAIN

    def __post_init__(self) -> None:
        checks.integer("num_classes", self.num_classes, at_least=2)
        checks.boolean("stage_per_block", self.stage_per_block)
        checks.boolean("remat", self.remat)
        checks.integer("frozen_stages", self.frozen_stages)
        super().__post_init__()

    def setup(self) -> None:
        self.stem, self.groups, self.head = self._parts()

    @nn.nowrap
    def _parts(self) -> tuple[Part, list[list[Part]], Part]:
        raise NotImplementedError

    @property
    def stages(self) -> list[Part]:
        """The consecutive parts of the network, each called as `stage(x, train)`."""
        spans = self._spans(_with_remat if self.remat else lambda block: block)
        stages: list[Part] = [functools.partial(_apply_in_order, span) for span in spans]
        count = self._num_frozen(len(stages))
        if self.family.size > 1:  # features can't be mixed between members, so there is one stage
            return [functools.partial(self._as_ensemble, stages)]
        frozen = [lambda x, train, stage=stage: stage(x, train=False) for stage in stages[:count]]
        return [*frozen, *stages[count:]]

    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        return _apply_in_order(self.stages, x, train)

    @nn.nowrap
    def _as_ensemble(self, stages: list[Part], x: jax.Array, train: bool) -> jax.Array:
        """In evaluation mode, the logarithm of the members' mean probability."""
        size = self.family.size
        if train:
            return _apply_in_order(stages, x, train)
        members = _apply_in_order(stages, repeat_rows(x, size), train)
        members = members.reshape(-1, size, self.num_classes).swapaxes(0, 1)
        self.sow("intermediates", "members", members)
        return log_mean_probability(members)

    @nn.nowrap
    def _spans(self, wrap: Callable[[Any], Part]) -> list[list[Part]]:
        """The parts that make up each stage."""
        groups = [list(map(wrap, group)) for group in self.groups]
        if self.stage_per_block:
            groups = [[block] for group in groups for block in group]
        return [[self._normalize, self.stem], *groups, [self.head]]

    @nn.nowrap
    def _num_frozen(self, num_stages: int) -> int:
        if not -num_stages <= self.frozen_stages < num_stages:
            raise InputError(
                f"frozen_stages is {self.frozen_stages}, but this network has {num_stages} stages, "
                "and the last must train. Give -1 to train only that one."
            )
        return self.frozen_stages % num_stages

    @nn.nowrap
    def _normalize(self, x: jax.Array, train: bool) -> jax.Array:
        if x.ndim != 4:
            raise InputError(
                f"This network takes images of shape [batch, height, width, channels], got "
                f"{x.shape}. For other inputs, pass a model of your own."
            )
        mean, std = (jnp.asarray(v).reshape(1, 1, 1, -1) for v in (self.mean, self.std))
        return self.family.inputs((x - mean) / std)


def channel_values(name: str, values: Any, channels: int | None = None) -> tuple[float, ...]:
    """Checks a `mean` or a `std`, and repeats a single value for each of the `channels`."""
    values = values.ravel().tolist() if hasattr(values, "ravel") else values
    values = values if isinstance(values, list | tuple) and values else [values]
    for value in values:
        checks.number(name, value, **({"above": 0} if name.endswith("std") else {}))
    if channels and len(values) not in (1, channels):
        raise InputError(
            f"{name} has {len(values)} values. Give one, or one for each of the {channels} "
            "channels that the network takes."
        )
    return tuple(map(float, values)) * (channels if channels and len(values) == 1 else 1)


def check_pretrained(value: Any) -> None:
    if not isinstance(value, str | bool | None):
        raise InputError(f"pretrained must be a file, a name or True, got {value!r}.")


def log_mean_probability(member_logits: jax.Array) -> jax.Array:
    log_probs = jax.nn.log_softmax(member_logits)
    return jax.nn.logsumexp(log_probs, axis=0) - jnp.log(len(member_logits))


def frozen_parts(model: nn.Module) -> set[str]:
    """The names of the top-level parameters that belong to a network's frozen stages."""
    if not (isinstance(model, Network) and model.frozen_stages):
        return set()
    bound = model.bind({})
    spans = bound._spans(lambda block: block)
    parts = (part for span in spans[: bound._num_frozen(len(spans))] for part in span)
    return {part.name for part in parts if isinstance(part, nn.Module) and part.name}


def _apply_in_order(parts: Sequence[Part], x: jax.Array, train: bool) -> jax.Array:
    for part in parts:
        x = part(x, train=train)
    return x


def _with_remat(block: Any) -> Part:
    return lambda x, train: nn.remat(lambda block, x: block(x, train=train))(block, x)
