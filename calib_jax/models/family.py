"""What a family of uncertainty methods, such as BatchEnsemble, may change in a network."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from calib_jax.models.forward_pass import Variables
from calib_jax.types import Method


class FinalPass(Protocol):
    """Runs a trained network over the run's data, in evaluation mode."""

    def record(self, variables: Variables, name: str, split: str) -> Iterable[np.ndarray]:
        """Yields, chunk by chunk, the `[N, ...]` intermediate value of that name."""
        ...

    def labels(self, split: str) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Family:
    """A plain network. Subclasses override the parts that they change.

    A network of M members maps row i of its batch to the logits of member i % M. In evaluation
    mode it repeats each input M times itself.
    """

    undecayed: ClassVar[tuple[str, ...]] = ()  # the names of parameters without weight decay
    uncertainties: ClassVar[tuple[str, ...]] = ()  # the `[B]` intermediate values that measure one

    @property
    def size(self) -> int:
        """The number of members, M."""
        return 1

    @property
    def needs_validation(self) -> bool:
        return False

    def inputs(self, x: jax.Array) -> jax.Array:
        """Changes the normalised images."""
        return x

    def conv(self, layer: nn.Conv, x: jax.Array) -> jax.Array:
        return layer(x)

    def head(
        self, dense: Callable[..., nn.Dense], x: jax.Array, num_classes: int, train: bool
    ) -> jax.Array:
        """Maps pooled features to logits. `dense(width)` makes the network's usual last layer."""
        return dense(num_classes)(x)

    def around(self, method: Method) -> Method:
        """Adds to a method whatever this family's training needs."""
        return method

    def constrain(self, model: nn.Module, variables: Variables, inputs: jax.Array) -> Variables:
        """Runs after each step's update. Only the shape of `inputs` matters."""
        return variables

    def finish(self, variables: Variables, data: FinalPass) -> Variables:
        """Runs on the weights that results will describe. Returns the collections it changes."""
        return {}


def family_of(model: nn.Module) -> Family:
    family = getattr(model, "family", None)
    return family if isinstance(family, Family) else Family()


def is_plain(model: nn.Module) -> bool:
    return family_of(model) == Family()


def repeat_rows(tree: Any, times: int) -> Any:
    """As `jnp.repeat` on each array's first axis, in a form that exports for any batch size."""

    def repeat(x: jax.Array) -> jax.Array:
        size, *rest = x.shape
        return jnp.broadcast_to(x[:, None], (size, times, *rest)).reshape(size * times, *rest)

    return jax.tree.map(repeat, tree)
