"""Runs an export, from images to answers. It imports only NumPy, Pillow and onnxruntime."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from calib_jax import serving
from calib_jax._utils.text import warn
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
        for name in ("calibrator.json", "model.onnx"):
            if hashlib.sha256(_read(folder / name)).hexdigest() != card["files"][name]:
                raise InputError(
                    f"{folder / name} is not the file that was exported with this model.json. "
                    "Copy the whole folder, or export the run again."
                )
        self.class_names = tuple(card["class_names"])
        self.rule = serving.load(folder / "calibrator.json")
        self._view = Preprocessing(**card["preprocessing"])
        options = {"providers": ["CPUExecutionProvider"]} | session_options
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", **options)

    def logits(self, images: Any) -> np.ndarray:
        """`[N, K]` raw logits, for a list of files, their bytes, Pillow images or arrays."""
        images, view = given_images.as_batch(images), self._view
        if isinstance(images, np.ndarray):
            raise InputError("Give a list of images: `[image]` for one, or `list(batch)`.")
        store = given_images.GivenImages(images, view, Path)
        size = max(1, _MAX_VALUES // math.prod(view.shape))
        parts = [np.empty((0, len(self.class_names)), np.float32)]
        for start in range(0, len(images), size):
            rows = range(len(images))[start : start + size]
            batch = np.stack([view.central(store.read(row), store.name(row)) for row in rows])
            parts += self._session.run(["logits"], {"images": batch})
        warn(store.warnings())
        return np.concatenate(parts)

    def classify(self, images: Any, ids: Any = None) -> dict[str, Any]:
        """The columns of `Rule.apply`. By default, `ids` are the files' paths."""
        images = given_images.as_batch(images)
        ids = given_images.paths_as_ids(images) if ids is None else ids
        return self.rule.apply(logits=self.logits(images), ids=ids, class_names=self.class_names)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path} can't be read: {error.strerror}. Copy the whole folder."
        ) from error
