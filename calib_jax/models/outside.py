"""A model from another framework, which is called on the host as a function of NumPy arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from calib_jax.errors import InputError
from calib_jax.models.composites import Composite
from calib_jax.models.forward_pass import Variables

_NUM_PROBES = 6
_TOLERANCE = 0.01  # of the logits' spread, since an accelerator may multiply in half precision


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutsideModel(Composite):
    """`function` maps float32 `[N, H, W, C]` images in [0, 1] to `[N, K]` logits."""

    name: str
    function: Callable[[np.ndarray], Any]
    num_classes: int

    @property
    def is_traceable(self) -> bool:
        return False

    def in_float32(self) -> Self:
        return self

    def member_logits(
        self, variables: Variables, inputs: ArrayLike, key: jax.Array | None = None
    ) -> jax.Array:
        if isinstance(inputs, jax.core.Tracer):
            raise InputError(
                f"{self.name} runs outside JAX, so it can't be exported, compiled or "
                "differentiated."
            )
        return jnp.asarray(self._called(np.array(inputs, np.float32)))[None]

    def features(self, variables: Variables, inputs: ArrayLike) -> jax.Array:
        raise InputError(f"{self.name} gives only logits, so it has no features.")

    def require_logits(self, input_shape: list[int]) -> None:
        """Refuses the usual mistakes in wrapping a model, which would all pass in silence."""
        inputs = probe_inputs(input_shape)
        logits = self._called(inputs.copy())
        if np.isnan(logits).any() or not np.isfinite(logits.max(axis=1)).all():
            raise InputError(f"{self.name} returns logits that aren't finite for images in [0, 1].")
        if logits.min() >= 0 and logits.max() <= 1:
            raise InputError(
                f"{self.name} seems to return probabilities: every value is between 0 and 1. "
                "Return the logits from before the softmax, or the probabilities' logarithm."
            )
        if not are_same_logits(self._called(inputs[:2].copy()), logits[:2]):
            raise InputError(
                f"{self.name} gives an image other logits when its batch changes, as a network "
                "does in training mode. In PyTorch, call model.eval()."
            )

    def _called(self, inputs: np.ndarray) -> np.ndarray:
        returned, expected = self.function(inputs), (len(inputs), self.num_classes)
        is_array = hasattr(returned, "shape")
        if not is_array or tuple(returned.shape) != expected:
            found = f"the shape {tuple(returned.shape)}" if is_array else type(returned).__name__
            raise InputError(
                f"{self.name} must return an array of shape {expected}, with a logit for each of "
                f"the data's {self.num_classes} classes, but it returned {found}."
            )
        if np.asarray(returned).dtype.kind in "biuOSU":
            raise InputError(f"{self.name} must return floats, not {np.asarray(returned).dtype}.")
        return np.array(returned, np.float32)


def probe_inputs(input_shape: list[int]) -> np.ndarray:
    """Fixed noise, from dark to bright. A predictor is recognised by its logits for these."""
    noise = np.random.RandomState(0).random_sample((_NUM_PROBES, *input_shape))
    return (noise.T * np.linspace(0.2, 1, _NUM_PROBES)).T.astype(np.float32, order="C")


def are_same_logits(actual: np.ndarray, expected: np.ndarray) -> bool:
    spread = float(np.ptp(expected[np.isfinite(expected)]))
    return np.allclose(actual, expected, rtol=0, atol=_TOLERANCE * spread + 1e-6)
