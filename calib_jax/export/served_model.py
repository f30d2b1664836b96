"""Runs an export, from images to answers. It imports only NumPy, Pillow and onnxruntime."""

import base64
import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from calib_jax import serving, unfamiliar
from calib_jax._utils.text import warn
from calib_jax.calibrators.base import from_json
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError
from calib_jax.evaluation import given_images

_MAX_VALUES = 2**21  # in one batch


class ServedModel:
    """An exported network with its run's preprocessing and its rule. Threads may share one.

    Attributes:
      class_names: one for each column of the logits.
      rule: the `calib_jax.serving.Rule` in calibrator.json.
    """

    def __init__(self, folder: Path, **session_options: Any):
        card = json.loads(_read(folder / "model.json"))

        def exported(name: str) -> bytes:
            if hashlib.sha256(content := _read(folder / name)).hexdigest() != card["files"][name]:
                raise InputError(
                    f"{folder / name} is not the file that was exported with this model.json. "
                    "Copy the whole folder, or export the run again."
                )
            return content

        self.class_names = tuple(card["class_names"])
        self.rule = serving.Rule(from_json(exported("calibrator.json"), folder / "calibrator.json"))
        self._view, self._detector = Preprocessing(**card["preprocessing"]), None
        model = exported("model.onnx")
        if card["unfamiliar"]:
            self._detector, _ = unfamiliar.decode(exported("unfamiliar.npz"), folder)
            model += base64.b64decode(card["unfamiliar"]["features_output"])
        options = {"providers": ["CPUExecutionProvider"]} | session_options
        self._session = onnxruntime.InferenceSession(model, **options)

    def logits(self, images: Any) -> np.ndarray:
        """`[N, K]` raw logits, for a list of files, their bytes, Pillow images or arrays."""
        return self._outputs(given_images.as_batch(images), ["logits"])[0]

    def classify(self, images: Any, ids: Any = None) -> dict[str, Any]:
        """The columns of `Rule.apply`. By default, `ids` are the files' paths."""
        images, familiarity = given_images.as_batch(images), None
        ids = given_images.paths_as_ids(images) if ids is None else ids
        if self._detector:
            logits, features = self._outputs(images, ["logits", "features"])
            familiarity = self._detector.p_values(features)
        else:
            logits = self.logits(images)
        names = self.class_names
        return self.rule.apply(logits, ids=ids, class_names=names, familiarity=familiarity)

    def _outputs(self, images: Any, names: list[str]) -> list[np.ndarray]:
        if isinstance(images, np.ndarray):
            raise InputError("Give a list of images: `[image]` for one, or `list(batch)`.")
        view, parts = self._view, []
        store = given_images.GivenImages(images, view, Path)
        size = max(1, _MAX_VALUES // math.prod(view.shape))
        # With no images, one blank one still gives the results their shapes.
        for start in range(0, max(len(images), 1), size):
            rows = range(len(images))[start : start + size]
            batch = [view.central(store.read(row), store.name(row)) for row in rows]
            batch = batch or [np.zeros(view.shape, np.uint8)]
            parts.append(self._session.run(names, {"images": np.stack(batch)}))
        warn(store.warnings())
        return [np.concatenate(each)[: len(images)] for each in zip(*parts, strict=True)]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path} can't be read: {error.strerror}. Copy the whole folder."
        ) from error
