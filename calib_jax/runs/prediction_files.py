"""A split's saved logits: an `.npz` that NumPy opens without pickles."""

import io
import zipfile

import numpy as np
from etils import epath

from calib_jax._utils import storage
from calib_jax.errors import InputError
from calib_jax.predictions.record import COLUMN_PREFIX, Predictions, Reading, as_clusters

_FORMAT_VERSION = 1
_REQUIRED = ("logits", "labels", "ids", "class_names", "fingerprint")


def encode(predictions: Predictions) -> bytes:
    arrays = {name: getattr(predictions, name) for name in _REQUIRED}
    if predictions.full_fingerprint:
        arrays["full_fingerprint"] = predictions.full_fingerprint
    if predictions.num_samples > 1:
        arrays["inference_samples"] = predictions.num_samples
    if predictions.clusters:
        arrays["groups"] = np.array(predictions.clusters.names)[predictions.clusters.codes]
    arrays |= {COLUMN_PREFIX + name: x.astype(str) for name, x in predictions.columns.items()}
    np.savez(buffer := io.BytesIO(), format_version=_FORMAT_VERSION, **arrays)
    return buffer.getvalue()


def load(path: epath.Path, name: str) -> Predictions:
    try:
        arrays = dict(np.load(io.BytesIO(path.read_bytes())))
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    storage.check_version(np.asarray(arrays.get("format_version")).item(), path, _FORMAT_VERSION)
    storage.require_keys(arrays, _REQUIRED, path)
    logits, labels = arrays["logits"], arrays["labels"]
    shape = (labels.size, arrays["class_names"].size)
    if logits.shape != shape or not np.isin(labels, np.arange(shape[1])).all():
        raise InputError(
            f"{path} is damaged: its logits, labels and class names don't fit together. Restore "
            "it from a copy."
        )
    return Predictions.from_logits(
        logits,
        name=name,
        labels=labels,
        ids=arrays["ids"],
        class_names=tuple(arrays["class_names"].tolist()),
        fingerprint=arrays["fingerprint"].item(),
        full_fingerprint=np.asarray(arrays.get("full_fingerprint")).item(),
        num_samples=int(arrays.get("inference_samples", 1)),
        clusters=as_clusters(arrays.get("groups")),
        columns={
            x.removeprefix(COLUMN_PREFIX): y
            for x, y in arrays.items()
            if x.startswith(COLUMN_PREFIX)
        },
        reading=Reading(
            remarks=(f"True labels and logits: those of the run's {path.stem} split.",)
        ),
    )
