"""A trained model, ready for new inputs."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

from calib_jax import _devices
from calib_jax._text import warn
from calib_jax.calibrators import Temperature
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.evaluation.given_images import GivenImages, as_stored, checked_pixels
from calib_jax.images.pixels import to_model_inputs
from calib_jax.models.calling import Variables, predict

_MOST_EXAMPLES, _MOST_VALUES = 256, 2**23  # in one batch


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
        preprocessing: Preprocessing | None = None,
    ):
        self.model, self.variables = model, jax.device_put(variables)
        self.class_names, self.temperature = tuple(class_names), temperature
        self.input_shape, self._takes_pixels = tuple(input_shape), takes_pixels
        self.preprocessing = preprocessing
        self._predict = _devices.jit(functools.partial(predict, model))

    def logits(self, inputs: Any) -> np.ndarray:
        """`[N, K]` raw logits.

        Args:
          inputs: a list of image files, Pillow images or arrays, of any sizes, which get the
            run's own preprocessing; or one `[N, H, W, C]` array, of uint8 or of floats in [0, 1],
            which gets it unless it has `input_shape` already. A run that trained on deep images
            takes their raw intensities too.
        """
        inputs = self._prepared(inputs)
        logits = [np.empty((0, len(self.class_names)), np.float32)]
        fitting = max(1, min(_MOST_EXAMPLES, _MOST_VALUES // math.prod(self.input_shape)))
        size = 1 << fitting.bit_length() - 1
        for start in range(0, len(inputs), size):
            chunk = np.asarray(inputs[start : start + size])
            # Padding to a power of two bounds the number of compilations.
            padded = np.resize(chunk, (1 << (len(chunk) - 1).bit_length(), *self.input_shape))
            outputs = self._predict(self.variables, to_model_inputs(padded))
            logits.append(np.asarray(outputs)[: len(chunk)])
        if isinstance(inputs, StoredImages) and isinstance(inputs.store, GivenImages):
            warn(inputs.store.warnings())
        return np.concatenate(logits)

    def probabilities(self, inputs: Any) -> np.ndarray:
        """`[N, K]` probabilities, calibrated by the run's temperature if it has one."""
        return Temperature(self.temperature or 1.0).apply(self.logits(inputs))

    def _prepared(self, inputs: Any) -> np.ndarray | StoredImages:
        if isinstance(inputs, str | os.PathLike | Image.Image):
            inputs = [inputs]
        kinds = str | os.PathLike | Image.Image | (np.ndarray if self.preprocessing else str)
        if isinstance(inputs, list | tuple) and all(isinstance(x, kinds) for x in inputs):
            if self.preprocessing is None and inputs:
                raise InputError("This run didn't train on pixels, so it takes only arrays.")
            return as_stored(inputs, self.preprocessing) if self.preprocessing else np.empty(0)
        inputs, view = np.asarray(inputs), self.preprocessing
        if (*inputs.shape[1:], 1) == self.input_shape:
            inputs = inputs[..., None]
        if inputs.shape[1:] != self.input_shape:
            if view and inputs.ndim == 4 and inputs.shape[-1] in (1, 3, view.channels):
                return self._prepared(list(inputs))
            raise InputError(
                f"This run takes a batch of shape [N, {', '.join(map(str, self.input_shape))}], "
                f"got {inputs.shape}."
            )
        if inputs.dtype == np.uint8 and not (self._takes_pixels or view):
            raise InputError("This run trained on floats: pass floats on the same scale.")
        if view and view.intensity_range and inputs.dtype != np.uint8:
            return as_stored(list(inputs), view.replace(center_crop=1.0))
        if self._takes_pixels:
            return checked_pixels(inputs)
        return inputs if inputs.dtype == np.uint8 else inputs.astype(np.float32)
