"""What a post-hoc method is, and what it is given."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from calib_jax.errors import InputError
from calib_jax.models import Classifier
from calib_jax.models.forward_pass import Variables

State = Mapping[str, Any]


class Source:
    """The predictor that a post-hoc method wraps, with its trained weights."""

    def __init__(self, classifier: Classifier, variables: Variables, key: jax.Array | None = None):
        self._classifier, self._variables, self._key = classifier, variables, key

    def logits(self, images: jax.Array, features: jax.Array | None = None) -> jax.Array:
        """Computes raw logits, without the source's temperature.

        Args:
          images: `[B, H, W, C]` floats in [0, 1].
          features: `[B, D]`, to give the last layer in place of the images' own. This needs a
            single plain network.

        Returns:
          `[B, K]` logits.
        """
        if features is None:
            return self._classifier.logits(self._variables, images, self._key)
        return self._classifier.logits_with_features(self._variables, images, features)

    def features(self, images: jax.Array) -> jax.Array:
        """Computes the input of the last layer.

        Args:
          images: as for `logits`.

        Returns:
          `[B, D]` features.
        """
        return self._classifier.features(self._variables, images)


PerBatch = Callable[[Source, jax.Array], Any]


class FittingData:
    """The source's outputs on the splits "train" and "validation", without augmentation."""

    def __init__(
        self, labels: Mapping[str, np.ndarray], compute: Callable[[PerBatch, str], Iterator[Any]]
    ):
        self._labels, self._compute = labels, compute

    def labels(self, split: str) -> np.ndarray:
        """Gives a split's true classes.

        Args:
          split: "train" or "validation".

        Returns:
          `[N]` integers.
        """
        if split not in ("train", "validation"):
            raise InputError(f"A post-hoc method is fitted on train or validation, not {split!r}.")
        if split not in self._labels:
            raise InputError("This post-hoc method needs a validation set, and the run has none.")
        return self._labels[split]

    def logits(self, split: str) -> np.ndarray:
        """Computes a split's raw logits.

        Args:
          split: as for `labels`.

        Returns:
          `[N, K]` logits.
        """
        return np.concatenate(list(self.in_chunks(Source.logits, split)))

    def features(self, split: str) -> np.ndarray:
        """Computes a split's features.

        Args:
          split: as for `labels`.

        Returns:
          `[N, D]` features.
        """
        return np.concatenate(list(self.in_chunks(Source.features, split)))

    def in_chunks(self, function: PerBatch, split: str) -> Iterator[Any]:
        """Maps a function over a split that may be too large for memory.

        Args:
          function: `(source, images) ->` a `[B, ...]` array, or a tuple of them.
          split: as for `labels`.

        Returns:
          Its results as NumPy arrays, for a few thousand examples at a time and in order.
        """
        self.labels(split)
        return self._compute(function, split)


def _nothing(data: FittingData) -> State:
    return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Posthoc:
    """A change to a trained predictor, which `posthoc.name` names by its factory.

    Attributes:
      logits: `(state, source, images) -> [B, K]` raw logits. It gets a `Source` and `[B, H, W, C]`
        images, and is compiled, so write it with `jax.numpy`.
      fit: `(data) -> state`, a dict of arrays by name. It gets a `FittingData`, and runs once. The
        run stores the state, and reports each single number in it as `posthoc/NAME`.

    Example:
      >>> def logits(state, source, images):
      ...     return (source.logits(images) + source.logits(0.9 * images)) / 2
      >>> with_a_darker_view = Posthoc(logits=logits)
    """

    logits: Callable[[State, Source, jax.Array], jax.Array]
    fit: Callable[[FittingData], State] = _nothing
