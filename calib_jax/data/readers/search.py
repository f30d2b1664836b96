"""Looks for a data set's files under a folder, and remembers where it looked."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from etils import epath

from calib_jax._utils import storage
from calib_jax.data.readers import archives, downloads
from calib_jax.errors import InputError

T = TypeVar("T")


class Search:
    def __init__(self, data_dir: epath.PathLike | None):
        """Without a `data_dir`, it looks where TFDS keeps its data."""
        chosen = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
        self.root = storage.absolute(chosen)
        self._looked: list[str] = []

    def folder(self, names: Sequence[str], markers: Sequence[str]) -> epath.Path | None:
        """The first of the named folders that exists, or the root if it holds one of `markers`."""
        self.note(*(f"{name}/" for name in names))
        named = (self.root / name for name in names if (self.root / name).is_dir())
        is_the_root = any((self.root / marker).exists() for marker in markers)
        return next(named, self.root if is_the_root else None)

    def archive(self, name: str, folder: str) -> epath.Path | None:
        """Unpacks the named archive into the cache, if it exists, and returns that folder of it."""
        self.note(name)
        path = self.root if self.root.name == name else self.root / name
        if not path.exists():
            return None
        unpacked = archives.unpacked_copy(path) / folder
        if not unpacked.is_dir():
            raise InputError(f"The archive {path} has no folder {folder}. Get it again.")
        return unpacked

    def note(self, *places: str) -> None:
        self._looked += [place for place in places if place not in self._looked]

    def first(
        self,
        name: str,
        finders: Sequence[Callable[["Search"], T | None]],
        *,
        archive_finders: Sequence[Callable[["Search"], T | None]] = (),
        download: bool,
        remedy: str = "",
    ) -> T:
        """Returns the first finder's result, after a download if one is allowed and needed."""
        files = downloads.DOWNLOADS.get(name, [])
        result = self._any(finders)
        if result is None and download and files:
            for file in files:
                downloads.fetch(file, self.root)
            result = self._any(finders)
        if (result := result or self._any(archive_finders)) is not None:
            return result
        absent = "" if self.root.exists() else ", which doesn't exist"
        if files:
            remedy = f"Run the same command with `download_data=True` to fetch it. {remedy}"
        raise InputError(
            f"{name} is not in {self.root}{absent}. Looked for {', '.join(self._looked)}. "
            f"{remedy}".strip()
        )

    def _any(self, finders: Sequence[Callable[["Search"], T | None]]) -> T | None:
        return next((result for find in finders if (result := find(self)) is not None), None)
