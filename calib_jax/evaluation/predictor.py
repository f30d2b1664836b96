"""A trained model, ready for new inputs."""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from calib_jax import _devices
from calib_jax.calibrators import Temperature
from calib_jax.errors import InputError
from calib_jax.images.pixels import to_model_inputs
from calib_jax.models.calling import Variables, predict

_MAX_BATCH = 256


class Predictor:
    """What `calib_jax.load` returns.

    Attributes:
      class_names: one for each column of the logits.
      temperature: fitted on held-out data; None if the run had none.
      input_shape: the shape of one example.
      model, variables: the Linen module and its trained variables, for use in your own code.
    """

    def __init__(
        self,
        model: nn.Module,
        variables: Variables,
        *,
        class_names: Sequence[str],
        temperature: float | None,
        input_shape: Sequence[int],
        takes_pixels: bool,
    ):
        self.model, self.variables = model, jax.device_put(variables)
        self.class_names, self.temperature = tuple(class_names), temperature
        self.input_shape, self._takes_pixels = tuple(input_shape), takes_pixels
        self._predict = _devices.jit(functools.partial(predict, model))

    def logits(self, inputs: Any) -> np.ndarray:
        """`[N, K]` raw logits. Images are `[N, H, W, C]`: uint8, or floats in [0, 1]."""
        inputs = self._checked(np.asarray(inputs))
        logits = [np.empty((0, len(self.class_names)), np.float32)]
        for start in range(0, len(inputs), _MAX_BATCH):
            chunk = inputs[start : start + _MAX_BATCH]
            # Padding to a power of two bounds the number of compilations.
            padded = np.resize(chunk, (1 << (len(chunk) - 1).bit_length(), *self.input_shape))
            outputs = self._predict(self.variables, to_model_inputs(padded))
            logits.append(np.asarray(outputs)[: len(chunk)])
        return np.concatenate(logits)

    def probabilities(self, inputs: Any) -> np.ndarray:
        """`[N, K]` probabilities, calibrated by the run's temperature if it has one."""
        return Temperature(self.temperature or 1.0).apply(self.logits(inputs))

    def _checked(self, inputs: np.ndarray) -> np.ndarray:
        if (*inputs.shape[1:], 1) == self.input_shape:
            inputs = inputs[..., None]
        if inputs.shape[1:] != self.input_shape:
            raise InputError(
                f"This run takes a batch of shape [N, {', '.join(map(str, self.input_shape))}], "
                f"got {inputs.shape}."
            )
        if inputs.dtype == np.uint8:
            if not self._takes_pixels:
                raise InputError("This run trained on floats: pass floats on the same scale.")
            return inputs
        if self._takes_pixels and not np.all((inputs >= 0) & (inputs <= 1)):
            raise InputError(
                f"Images must be uint8, or floats in [0, 1], but these {inputs.dtype} values run "
                f"from {inputs.min()} to {inputs.max()}."
            )
        return inputs.astype(np.float32)
