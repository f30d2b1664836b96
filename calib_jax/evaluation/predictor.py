"""A trained model, ready for new inputs."""

import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from PIL import Image

from calib_jax._jax import placement
from calib_jax._utils.text import warn
from calib_jax.calibrators import BiasedTemperature, Calibrator, Temperature
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.evaluation.given_images import GivenImages, checked_pixels
from calib_jax.images.pixels import to_model_inputs
from calib_jax.models import Classifier
from calib_jax.models.forward_pass import Variables

_MAX_EXAMPLES, _MAX_VALUES = 256, 2**23  # in one batch


class Predictor:
    """A trained model that classifies new inputs. `calib_jax.load` returns one.

    Attributes:
      class_names: one for each column of the logits.
      temperature: fitted on held-out data; None if the run had none.
      biases: what is added to the scaled logits of a run with `data.balance`; otherwise None.
      input_shape: the shape of one example.
      model, variables: the Linen module and its trained variables, for use in your own code.
      classifier: the `calib_jax.models.Classifier` that turns those into predictions.
    """

    def __init__(
        self,
        classifier: Classifier,
        variables: Variables,
        *,
        class_names: Sequence[str],
        temperature: float | None,
        biases: Sequence[float] | None = None,
        input_shape: Sequence[int],
        takes_pixels: bool,
        preprocessing: Preprocessing | None = None,
    ):
        self.classifier, self.model = classifier, classifier.model
        self.variables = jax.device_put(variables)
        self.class_names, self.temperature = tuple(class_names), temperature
        self.input_shape, self._takes_pixels = tuple(input_shape), takes_pixels
        self.preprocessing, self.biases = preprocessing, biases
        self._logits, self._features = map(placement.jit, (classifier.logits, classifier.features))
        self._uncertainties = placement.jit(classifier.uncertainties)
        self._member_logits = placement.jit(
            lambda variables, inputs: classifier.member_logits(variables, inputs).swapaxes(0, 1)
        )

    @property
    def calibrator(self) -> Calibrator:
        """The map from `logits` to `probabilities`. With no temperature, it is a plain softmax."""
        if self.biases is None:
            return Temperature(self.temperature or 1.0, class_names=self.class_names)
        return BiasedTemperature(
            self.temperature or 1.0, tuple(self.biases), class_names=self.class_names
        )

    def logits(self, inputs: Any) -> np.ndarray:
        """Computes raw logits, before any temperature.

        Args:
          inputs: a list of image files, Pillow images or arrays, of any sizes, which get the
            run's own preprocessing; or one `[N, H, W, C]` array, of uint8 or of floats in [0, 1],
            which gets it unless it has `input_shape` already. A run that trained on deep images
            takes their raw intensities too.

        Returns:
          `[N, K]` logits. With dropout samples, they are the logarithm of the mean probability.
        """
        return self._in_batches(self._logits, inputs)

    def probabilities(self, inputs: Any) -> np.ndarray:
        """Computes probabilities, calibrated by the run's temperature if it has one.

        Args:
          inputs: as for `logits`.

        Returns:
          `[N, K]` probabilities, in the order of `class_names`.
        """
        return self.calibrator.apply(self.logits(inputs))

    def member_logits(self, inputs: Any) -> np.ndarray:
        """Computes the raw logits of each member, such as each dropout sample.

        Args:
          inputs: as for `logits`.

        Returns:
          `[M, N, K]` logits. M is 1 for a plain network.
        """
        return self._in_batches(self._member_logits, inputs).swapaxes(0, 1)

    def uncertainties(self, inputs: Any) -> dict[str, np.ndarray]:
        """Computes the measures of uncertainty that the probabilities alone don't give.

        Args:
          inputs: as for `logits`.

        Returns:
          `[N]` arrays by name: "disagreement" and "mutual_information" if there are several
          members, and SNGP's "variance". For a plain network it is empty.
        """
        return self._in_batches(self._uncertainties, inputs)

    def features(self, inputs: Any) -> np.ndarray:
        """Computes the features that the network's last layer classifies.

        Args:
          inputs: as for `logits`.

        Returns:
          `[N, D]` features.
        """
        return self._in_batches(self._features, inputs)

    def _in_batches(self, function: Callable[..., Any], inputs: Any) -> Any:
        inputs, parts = self._prepared(inputs), []
        fitting = max(1, min(_MAX_EXAMPLES, _MAX_VALUES // math.prod(self.input_shape)))
        size = 1 << fitting.bit_length() - 1
        # With no inputs, one batch of padding still gives the result its shape.
        for start in range(0, max(len(inputs), 1), size):
            chunk = np.asarray(inputs[start : start + size]) if len(inputs) else np.empty(0, "f4")
            # Padding to a power of two bounds the number of compilations.
            padded = np.resize(chunk, (1 << (len(chunk) - 1).bit_length(), *self.input_shape))
            outputs = jax.device_get(function(self.variables, to_model_inputs(padded)))
            parts.append(jax.tree.map(operator.itemgetter(slice(len(chunk))), outputs))
        if isinstance(inputs, StoredImages) and isinstance(inputs.store, GivenImages):
            warn(inputs.store.warnings())
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def _prepared(self, inputs: Any) -> np.ndarray | StoredImages:
        if isinstance(inputs, str | bytes | os.PathLike | Image.Image):
            inputs = [inputs]
        kinds = (
            str | bytes | os.PathLike | Image.Image | (np.ndarray if self.preprocessing else str)
        )
        if isinstance(inputs, list | tuple) and all(isinstance(x, kinds) for x in inputs):
            if self.preprocessing is None and inputs:
                raise InputError("This run didn't train on pixels, so it takes only arrays.")
            return _as_stored(inputs, self.preprocessing) if self.preprocessing else np.empty(0)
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
            return _as_stored(list(inputs), view.replace(center_crop=1.0))
        if self._takes_pixels or view:
            return checked_pixels(inputs)
        return inputs if inputs.dtype == np.uint8 else inputs.astype(np.float32)


def _as_stored(images: Sequence[Any], view: Preprocessing) -> StoredImages:
    return StoredImages(GivenImages(images, view, epath.Path), np.arange(len(images)), view)
