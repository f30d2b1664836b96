"""MIMO (Havasi et al., 2021): one network classifies several images at once."""

import dataclasses
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax._jax.random_keys import subkey
from calib_jax._utils import checks
from calib_jax.models.family import Family
from calib_jax.types import Batch, Context, LossResult, Method, Stage


@dataclasses.dataclass(frozen=True)
class Mimo(Family):
    """M images are stacked along their channels, and the head gives logits for each.

    Attributes:
      num_members: the number of images, M. At test time they are all the same image.
      batch_repetitions: how many times each member sees each example of a batch.
      aligned_fraction: the fraction of a batch's rows in which all members see the same image.
    """

    num_members: int = 3
    batch_repetitions: int = 4
    aligned_fraction: float = 0.0

    def __post_init__(self) -> None:
        checks.integer("num_members", self.num_members, at_least=1)
        checks.integer("batch_repetitions", self.batch_repetitions, at_least=1)
        checks.number("aligned_fraction", self.aligned_fraction, at_least=0, at_most=1)

    @property
    def size(self) -> int:
        return self.num_members

    def inputs(self, x: jax.Array) -> jax.Array:
        _, height, width, channels = x.shape
        stacked = jnp.moveaxis(x.reshape(-1, self.num_members, height, width, channels), 1, 3)
        return stacked.reshape(-1, height, width, self.num_members * channels)

    def head(
        self, dense: Callable[..., nn.Dense], x: jax.Array, num_classes: int, train: bool
    ) -> jax.Array:
        return dense(self.num_members * num_classes)(x).reshape(-1, num_classes)

    def around(self, method: Method) -> Method:
        def prepare(context: Context, batch: Batch) -> Batch:
            batch = method.prepare(context, batch)
            rows = self.draw_rows(subkey(context.key, "members' orders"), len(batch.labels))
            return jax.tree.map(lambda x: x[rows.ravel()], batch)

        def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> LossResult:
            mean, *rest = method.loss(context, stages, batch)
            return (self.num_members * mean, *rest)  # type: ignore[return-value]

        return method.replace(prepare=prepare, loss=loss)

    def draw_rows(self, key: jax.Array, batch_size: int) -> jax.Array:
        """The example that each member sees in each row, as `[repetitions * batch_size, M]`."""
        repeated = jnp.tile(jnp.arange(batch_size), self.batch_repetitions)
        rows = jnp.stack([repeated] * self.num_members, axis=1)
        start = round(self.aligned_fraction * len(rows))
        # Only the members' orders relative to each other matter, so the first keeps its own.
        shuffled = jax.random.permutation(key, rows[start:, 1:], axis=0, independent=True)
        return rows.at[start:, 1:].set(shuffled)
