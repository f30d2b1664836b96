"""A trained model, ready for new inputs."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np
from etils import epath

from calib_jax import unfamiliar
from calib_jax._utils.text import warn
from calib_jax.calibrators import BiasedTemperature, Calibrator, Identity, Temperature
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.evaluation.given_images import (
    SINGLE_IMAGE,
    GivenImages,
    as_batch,
    checked_pixels,
    paths_as_ids,
)
from calib_jax.images.pixels import to_model_inputs
from calib_jax.metrics.arrays import namespace
from calib_jax.models import Classifier
from calib_jax.models.features import logits_and_features
from calib_jax.models.forward_pass import Variables
from calib_jax.serving import Rule, guarantees
from calib_jax.serving.answers import is_top_label

_MAX_EXAMPLES, _MAX_VALUES = 256, 2**23  # in one batch


class Predictor:
    """A trained model that classifies new inputs. `calib_jax.load` returns one.

    Attributes:
      class_names: one for each column of the logits.
      rule: the `calib_jax.serving.Rule` that turns logits into answers.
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
        find_detector: Callable[[], unfamiliar.Detector | str] | None = None,
    ):
        self.classifier, self.model = classifier, classifier.model
        self.variables = jax.device_put(variables)
        self.class_names = names = tuple(class_names)
        calibrator: Calibrator = Identity(class_names=names)
        if temperature and biases is not None:
            calibrator = BiasedTemperature(temperature, tuple(biases), class_names=names)
        elif temperature:
            calibrator = Temperature(temperature, class_names=names)
        self.rule = Rule(calibrator)
        self.input_shape, self._takes_pixels = tuple(input_shape), takes_pixels
        self.preprocessing = preprocessing
        self._logits_and_features = classifier.compiled(
            functools.partial(logits_and_features, classifier)
        )
        self._find_detector = find_detector and functools.cache(find_detector)
        self._logits = classifier.compiled(classifier.logits)
        self._features = classifier.compiled(classifier.features)
        self._uncertainties = classifier.compiled(classifier.uncertainties)
        self._member_logits = classifier.compiled(
            lambda variables, inputs: classifier.member_logits(variables, inputs).swapaxes(0, 1)
        )

    @property
    def calibrator(self) -> Calibrator:
        """The rule's calibrator. That of a run without held-out data is a plain softmax."""
        return self.rule.calibrator

    @property
    def temperature(self) -> float | None:
        """The calibrator's temperature, or None if it has none."""
        return getattr(self.calibrator, "temperature", None)

    @property
    def biases(self) -> Sequence[float] | None:
        """What is added to the scaled logits of a run with `data.balance`; otherwise None."""
        return self.calibrator.biases if isinstance(self.calibrator, BiasedTemperature) else None

    @property
    def rule_columns(self) -> list[int]:
        """Where each class is among the rule's, which a loaded one may have in another order."""
        names, own = self.class_names, self.calibrator.class_names or ()
        is_permutation = sorted(own) == sorted(names)
        return list(map(own.index, names)) if is_permutation else list(range(len(names)))

    @functools.cached_property
    def detector(self) -> unfamiliar.Detector | None:
        """What the rule flags unfamiliar inputs with. If it can't, a warning says why."""
        if not (self._find_detector and (rate := self.calibrator.unfamiliar_rate)):
            return None
        found, needed = self._find_detector(), unfamiliar.rows_needed(rate)
        if not isinstance(found, str):
            if (size := len(found.held_out_scores)) >= needed:
                return found
            found = (
                f"a rate of {rate:g} needs {needed:,} independent held-out images, and the run has "
                f"{size:,}. Raise `unfamiliar_rate`, or train with a larger "
                "`config.data.validation_size`."
            )
        warn([f"Unfamiliar images aren't flagged: {found}"])
        return None

    def guarantees(self) -> list[str]:
        """Says what `classify` promises.

        Returns:
          The rule's sentences, and those on unfamiliar inputs if they are flagged.
        """
        flagging = guarantees.of_unfamiliar(self.calibrator) if self.detector else []
        return [*self.rule.guarantees(), *flagging]

    def with_rule(self, rule: Rule) -> Self:
        other = copy.copy(self)
        other.rule = rule
        vars(other).pop("detector", None)  # it depends on the rule's rate
        return other

    def calibrated(self, logits: Any) -> Any:
        if (columns := self.rule_columns) == sorted(columns):
            return self.calibrator.apply(logits)

        def reordered(values: Any, order: Sequence[int]) -> Any:  # in a form that ONNX takes
            return namespace(values).concatenate([values[:, k : k + 1] for k in order], axis=1)

        return reordered(
            self.calibrator.apply(reordered(logits, np.argsort(columns).tolist())), columns
        )

    def logits(self, inputs: Any) -> np.ndarray:
        """Computes raw logits, before any temperature.

        Args:
          inputs: a list of image files, their bytes, Pillow images or arrays, which get the
            run's own preprocessing; or one `[N, H, W, C]` array, of uint8 or of floats in [0, 1],
            which gets it unless it has `input_shape` already. A run that trained on deep images
            takes their raw intensities too.

        Returns:
          `[N, K]` logits. With dropout samples, they are the logarithm of the mean probability.
        """
        return self._in_batches(self._logits, inputs)

    def probabilities(self, inputs: Any) -> np.ndarray:
        """Computes probabilities, calibrated by the rule's calibrator and prior.

        Args:
          inputs: as for `logits`.

        Returns:
          `[N, K]` probabilities, in the order of `class_names`.
        """
        if is_top_label(self.calibrator):
            raise InputError(
                "This calibrator gives only the top class's probability. Take 'confidence' from "
                "`classify`."
            )
        return self.calibrated(self.logits(inputs))

    def classify(self, inputs: Any, ids: Any = None) -> dict[str, np.ndarray]:
        """Gives each input an answer, or sends it to a person, as `calib-jax predict` does.

        Args:
          inputs: as for `logits`.
          ids: as for `calib_jax.serving.Rule.apply`. For files, their paths are the default.

        Returns:
          The `[N]` columns of `Rule.apply`, such as `answer`, `ask_a_person` and `unfamiliar`.
        """
        inputs = as_batch(inputs)
        ids = paths_as_ids(inputs) if ids is None else ids
        if self.detector:
            logits, features = self._in_batches(self._logits_and_features, inputs)
            familiarity = self.detector.p_values(features)
        else:
            logits, familiarity = self.logits(inputs), None
        names = self.class_names
        return self.rule.apply(logits, ids=ids, class_names=names, familiarity=familiarity)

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
        inputs = as_batch(inputs)
        kinds = SINGLE_IMAGE | (np.ndarray if self.preprocessing else str)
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
