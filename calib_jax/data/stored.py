"""Lazily decoded images, which are read from their files only when they are needed."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from etils import epath

from calib_jax._jax import platforms
from calib_jax._utils import storage
from calib_jax._utils.records import Record
from calib_jax.data.image_listing import read_file
from calib_jax.data.preprocessing import Preprocessing, Source
from calib_jax.errors import InputError

T = TypeVar("T")
NUM_THREADS = min(platforms.num_cores(), 32)
_ROWS_PER_TASK = 16


class Store(Protocol):
    """Random access to images. It is pickled for worker processes."""

    def read(self, row: int) -> Source: ...

    def name(self, row: int) -> str: ...


@runtime_checkable
class Versioned(Protocol):
    """A store that can tell whether an image has changed without reading it."""

    @property
    def location(self) -> str: ...

    def version(self, row: int) -> str: ...


def file_version(path: str) -> str:
    """Changes whenever the file does: a copy can keep the old mtime, but not the old ctime."""
    try:
        if storage.is_local(path):
            status = os.stat(path)  # noqa: PTH116, since a Path for each of a million files is slow
            return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        remote = epath.Path(path).stat()
        return f"{path} {remote.length} {remote.mtime}"
    except OSError:
        return path


@dataclasses.dataclass(frozen=True)
class Files:
    paths: Sequence[str]

    @property
    def location(self) -> str:
        return os.path.commonpath([min(self.paths), max(self.paths)]) if self.paths else ""

    def version(self, row: int) -> str:
        return file_version(self.paths[row])

    def read(self, row: int) -> bytes:
        return read_file(self.paths[row], epath.Path)

    def name(self, row: int) -> str:
        return self.paths[row]


@dataclasses.dataclass(frozen=True)
class InMemory:
    images: Sequence[Source] | np.ndarray
    origin: str

    def read(self, row: int) -> Source:
        return self.images[row]

    def name(self, row: int) -> str:
        return f"Image {row} of {self.origin}"


@dataclasses.dataclass(frozen=True)
class StoredImages(Record):
    """Stands in for a uint8 `[N, H, W, C]` array: indexing picks rows, and `np.asarray` decodes."""

    store: Store
    rows: np.ndarray
    preprocessing: Preprocessing | None = None
    dtype = np.dtype(np.uint8)
    ndim = 4

    @classmethod
    def in_files(cls, paths: Sequence[str]) -> Self:
        return cls(Files(paths), np.arange(len(paths)))

    @classmethod
    def in_memory(cls, images: Sequence[Source] | np.ndarray, origin: str) -> Self:
        return cls(InMemory(images, origin), np.arange(len(images)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return self.replace(rows=self.rows[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._view().shape

    def source(self, index: int) -> tuple[Source, str]:
        """The image as it is stored, and its name."""
        row = int(self.rows[index])
        return self.store.read(row), self.store.name(row)

    def name(self, index: int) -> str:
        return self.store.name(int(self.rows[index]))

    def names(self) -> list[str]:
        return [self.store.name(row) for row in self.rows.tolist()]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        view, pixels = self._view(), np.empty(self.shape, np.uint8)

        def fill(index: int) -> None:
            pixels[index] = view.central(*self.source(index))

        list(in_threads(fill, range(len(self))))
        return pixels

    def _view(self) -> Preprocessing:
        if self.preprocessing is None:
            raise InputError(
                "These images have no size yet: a run's config gives them one. Pass the data set "
                "to calib_jax.train."
            )
        return self.preprocessing


def in_threads(
    function: Callable[[Any], T], items: Sequence[Any], per_task: int = _ROWS_PER_TASK
) -> Iterator[T]:
    """Like `map`, in a thread pool. Pillow and NumPy release the GIL while they work."""

    def task(start: int) -> Iterable[T]:
        return [function(item) for item in items[start : start + per_task]]

    with futures.ThreadPoolExecutor(NUM_THREADS) as pool:
        for results in pool.map(task, range(0, len(items), per_task)):
            yield from results
