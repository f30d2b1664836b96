"""BatchEnsemble (Wen et al., 2020): members share each kernel, and scale its inputs and outputs."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax

from calib_jax._utils import checks
from calib_jax.models.family import Family, repeat_rows
from calib_jax.types import Batch, Context, Method


@dataclasses.dataclass(frozen=True)
class BatchEnsemble(Family):
    """In every convolution and the head, member m computes `s_m * layer(r_m * x)`.

    Attributes:
      num_members: the number of members, M. Each trains on the whole batch.
      init_deviation: r and s start from a normal distribution with mean 1 and this deviation.
      gradient_factor: multiplies the gradients of r, s and each member's bias. 0 freezes them.
    """

    undecayed = ("factors",)

    num_members: int = 4
    init_deviation: float = 0.5
    gradient_factor: float = 0.5

    def __post_init__(self) -> None:
        checks.integer("num_members", self.num_members, at_least=1)
        checks.number("init_deviation", self.init_deviation, at_least=0)
        checks.number("gradient_factor", self.gradient_factor, at_least=0)

    @property
    def size(self) -> int:
        return self.num_members

    def conv(self, layer: nn.Module, x: jax.Array) -> jax.Array:
        r, s = PerMember(self), PerMember(self)
        return s(layer(r(x)))

    def head(
        self, dense: Callable[..., nn.Dense], x: jax.Array, num_classes: int, train: bool
    ) -> jax.Array:
        logits = self.conv(dense(num_classes), x)
        return PerMember(self, is_bias=True)(logits)

    def around(self, method: Method) -> Method:
        def prepare(context: Context, batch: Batch) -> Batch:
            return repeat_rows(method.prepare(context, batch), self.num_members)

        return method.replace(prepare=prepare)


class PerMember(nn.Module):
    """Multiplies each row's channels by its member's vector, or adds that vector."""

    family: BatchEnsemble
    is_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        family, shape = self.family, (self.family.num_members, x.shape[-1])
        if self.is_bias:
            vectors = self.param("bias", nn.initializers.zeros, shape)
        else:
            vectors = self.param(
                "factors", lambda key: 1 + family.init_deviation * jax.random.normal(key, shape)
            )
        fixed = jax.lax.stop_gradient(vectors)
        vectors = (fixed + family.gradient_factor * (vectors - fixed)).astype(x.dtype)
        rows = x.reshape(-1, family.num_members, *x.shape[1:])
        vectors = vectors.reshape(1, family.num_members, *[1] * (x.ndim - 2), -1)
        return (rows + vectors if self.is_bias else rows * vectors).reshape(x.shape)
