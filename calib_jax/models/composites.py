"""Classifiers that are more than one Linen network, such as an ensemble of runs."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax.errors import InputError
from calib_jax.models.classifier import Classifier
from calib_jax.models.forward_pass import Variables


class _AsModule(nn.Module):
    logits: Callable[[Any, jax.Array], jax.Array]

    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        return self.logits(self.variables, x)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Composite(Classifier):
    """Subclasses give `member_logits`. Their `model` is a module that gives the prediction."""

    model: nn.Module = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", _AsModule(self.logits))

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def has_uncertainties(self) -> bool:
        return False

    def uncertainties(self, variables: Variables, inputs: ArrayLike) -> dict[str, jax.Array]:
        return super().uncertainties(variables, inputs) if self.has_uncertainties else {}

    def recorded(self, variables: Variables, inputs: ArrayLike, name: str) -> jax.Array:
        raise InputError(f"This predictor is not a single network, so it records no {name!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ensemble(Composite):
    """The mean probability of its parts, which count equally. Their features are concatenated."""

    parts: tuple[Classifier, ...]

    @staticmethod
    def joined(variables: list[Variables]) -> Variables:
        """The ensemble's variables, from those of each part."""
        return {f"member_{index}": x for index, x in enumerate(variables)}

    @property
    def is_traceable(self) -> bool:
        return all(part.is_traceable for part in self.parts)

    @property
    def has_uncertainties(self) -> bool:
        return True

    def in_float32(self) -> Self:
        return dataclasses.replace(self, parts=tuple(part.in_float32() for part in self.parts))

    def member_logits(
        self, variables: Variables, inputs: ArrayLike, key: jax.Array | None = None
    ) -> jax.Array:
        logits = [part.logits(own, inputs, key)[None] for part, own in self._each(variables)]
        return jnp.concatenate(logits)

    def features(self, variables: Variables, inputs: ArrayLike) -> jax.Array:
        features = [part.features(own, inputs) for part, own in self._each(variables)]
        return jnp.concatenate(features, axis=1)

    def _each(self, variables: Variables) -> list[tuple[Classifier, Variables]]:
        return [(x, variables.get(f"member_{index}", {})) for index, x in enumerate(self.parts)]
