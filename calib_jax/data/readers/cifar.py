"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), from the official binary files or pickles."""

import dataclasses
import io
import pickle
from typing import Any

import numpy as np
from etils import epath

from calib_jax._utils.text import decoded
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.readers.search import Search
from calib_jax.errors import InputError

_PIXEL_BYTES = 3 * 32 * 32
_REMEDY = "Move its folder away, and run again with `download_data=True`."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cifar:
    name: str
    num_classes: int
    archive_stem: str
    binary_folder: str
    pickle_folder: str
    train_files: dict[str, int]  # the number of images in each; the binary files add ".bin"
    test_files: dict[str, int]
    names_file: str
    names_pickle: str
    label_prefix: str  # in the pickles' keys
    label_bytes: int  # in a binary record; the last is the class

    def find_unpacked(self, search: Search) -> Dataset | None:
        first = next(iter(self.train_files))
        if folder := search.folder([self.binary_folder], [f"{first}.bin"]):
            return self._read_binary(folder)
        folder = search.folder([self.pickle_folder], [self.names_pickle])
        return self._read_pickles(folder) if folder else None

    def find_archive(self, search: Search) -> Dataset | None:
        if folder := search.archive(f"{self.archive_stem}-binary.tar.gz", self.binary_folder):
            return self._read_binary(folder)
        folder = search.archive(f"{self.archive_stem}-python.tar.gz", self.pickle_folder)
        return self._read_pickles(folder) if folder else None

    def _read_binary(self, folder: epath.Path) -> Dataset:
        train, test = (
            _joined([self._records(folder / f"{file}.bin", count) for file, count in files.items()])
            for files in (self.train_files, self.test_files)
        )
        path = folder / self.names_file
        names = tuple((decoded(_read(path)) or "").split())
        if len(names) != self.num_classes or not all(name.isprintable() for name in names):
            raise InputError(
                f"{path} should be a list of {self.num_classes} class names, one a line. {_REMEDY}"
            )
        return Dataset(name=self.name, class_names=names, train=train, test=test)

    def _records(self, path: epath.Path, count: int) -> tuple[np.ndarray, np.ndarray]:
        content, size = _read(path), count * (self.label_bytes + _PIXEL_BYTES)
        if len(content) != size:
            raise InputError(
                f"The data file {path} is {'cut short' if len(content) < size else 'too long'}: "
                f"it has {len(content):,} bytes, not {size:,}. {_REMEDY}"
            )
        records = np.frombuffer(content, np.uint8).reshape(count, -1)
        labels = self._checked(records[:, self.label_bytes - 1], path)
        return records[:, self.label_bytes :], labels

    def _read_pickles(self, folder: epath.Path) -> Dataset:
        train, test = (
            _joined([self._pickled(folder / file, count) for file, count in files.items()])
            for files in (self.train_files, self.test_files)
        )
        (names,) = _unpickle(folder / self.names_pickle, f"{self.label_prefix}label_names")
        return Dataset(name=self.name, class_names=tuple(map(_text, names)), train=train, test=test)

    def _pickled(self, path: epath.Path, count: int) -> tuple[np.ndarray, np.ndarray]:
        planes, labels = map(np.asarray, _unpickle(path, "data", f"{self.label_prefix}labels"))
        has_shapes = planes.shape == (count, _PIXEL_BYTES) and labels.shape == (count,)
        if planes.dtype != np.uint8 or not has_shapes:
            raise InputError(
                f"The data file {path} should hold {count:,} labelled images, but its data is "
                f"{planes.dtype} {planes.shape} and its labels are {labels.shape}. {_REMEDY}"
            )
        return planes, self._checked(labels, path)

    def _checked(self, labels: np.ndarray, path: epath.Path) -> np.ndarray:
        if len(bad := np.setdiff1d(labels, range(self.num_classes))):
            raise InputError(
                f"The data file {path} is damaged: it has a label of {bad[-1]}. {_REMEDY}"
            )
        return labels


CIFAR10 = Cifar(
    name="cifar10",
    num_classes=10,
    archive_stem="cifar-10",
    binary_folder="cifar-10-batches-bin",
    pickle_folder="cifar-10-batches-py",
    train_files={f"data_batch_{i}": 10_000 for i in range(1, 6)},
    test_files={"test_batch": 10_000},
    names_file="batches.meta.txt",
    names_pickle="batches.meta",
    label_prefix="",
    label_bytes=1,
)
CIFAR100 = Cifar(
    name="cifar100",
    num_classes=100,
    archive_stem="cifar-100",
    binary_folder="cifar-100-binary",
    pickle_folder="cifar-100-python",
    train_files={"train": 50_000},
    test_files={"test": 10_000},
    names_file="fine_label_names.txt",
    names_pickle="meta",
    label_prefix="fine_",
    label_bytes=2,
)


class _ArraysOnly(pickle.Unpickler):
    """Builds plain values and NumPy arrays, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")  # its name before NumPy 2
        if (module, name) not in {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),  # how Python 3 spells bytes in protocol 2
        }:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is not allowed")
        return super().find_class(module, name)


def _unpickle(path: epath.Path, *keys: str) -> list[Any]:
    content = _read(path)
    try:
        stored = _ArraysOnly(io.BytesIO(content), encoding="bytes").load()
        by_text = {_text(key): value for key, value in stored.items()}
        return [by_text[key] for key in keys]
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"The data file {path} is cut short, or is no CIFAR pickle ({error}). {_REMEDY}"
        ) from error


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _read(path: epath.Path) -> bytes:
    if not path.exists():
        raise InputError(f"The data file {path} is missing. {_REMEDY}")
    return path.read_bytes()


def _joined(parts: list[tuple[np.ndarray, np.ndarray]]) -> Examples:
    planes, labels = map(np.concatenate, zip(*parts, strict=True))
    pixels = np.ascontiguousarray(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    return Examples.numbered(pixels, labels)
