"""A split's saved logits: an `.npz` that NumPy opens without pickles."""

import dataclasses
import io
import zipfile

import numpy as np
from etils import epath

from calib_jax import _files
from calib_jax.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions:
    logits: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    class_names: tuple[str, ...]
    fingerprint: str
    full_fingerprint: str | None = None  # runs of the first release have none

    def save(self, path: epath.Path) -> None:
        buffer = io.BytesIO()
        arrays = {name: value for name, value in vars(self).items() if value is not None}
        np.savez(buffer, format_version=_files.FORMAT_VERSION, **arrays)
        _files.write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: epath.Path) -> "Predictions":
        try:
            arrays = dict(np.load(io.BytesIO(path.read_bytes())))
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
        _files.check_version(np.asarray(arrays.get("format_version")).item(), path)
        return cls(
            logits=arrays["logits"],
            labels=arrays["labels"],
            ids=arrays["ids"],
            class_names=tuple(arrays["class_names"].tolist()),
            fingerprint=arrays["fingerprint"].item(),
            full_fingerprint=np.asarray(arrays.get("full_fingerprint")).item(),
        )
