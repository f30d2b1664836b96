"""Finds the file that a manifest's cell names, however the table and the disk spell it."""

import collections
import functools
import os
import unicodedata
from pathlib import Path

from etils import epath

from calib_jax._utils import storage
from calib_jax.data import image_listing
from calib_jax.errors import InputError


class FileFinder:
    """Looks from the manifest's `folder` or, if `image_dir` is given, anywhere under that."""

    def __init__(self, folder: Path, image_dir: str | None):
        self.root = _image_root(folder, image_dir) if image_dir else epath.Path(folder)
        self._searches = bool(image_dir)
        self._entries = functools.cache(_entries_by_key)

    def find(self, text: str) -> list[str]:
        """Every file that fits. A file with exactly that name is the only one."""
        # A table that was made on Windows has backslashes.
        paths = [self._joined(x) for x in dict.fromkeys([text, text.replace("\\", "/")])]
        for path in paths:
            if _kind(path) == "file":
                return [str(path)]
        files = [str(path) for path in self._spelled_like(paths[-1]) if _kind(path) == "file"]
        return files or (self.search(text) if self._searches else [])

    def search(self, text: str) -> list[str]:
        """The images under the root whose path ends with this one, or is the end of it."""
        *written, name = _key(text.replace("\\", "/")).split("/")
        found = []
        for path in self._images_by_key.get(name, ()):
            own = _key(path.removeprefix(f"{self.root}/")).split("/")[:-1]
            if all(a == b for a, b in zip(reversed(own), reversed(written), strict=False)):
                found.append(path)
        return found

    @functools.cached_property
    def _images_by_key(self) -> dict[str, list[str]]:
        by_key = collections.defaultdict(list)
        for path in image_listing.image_files(self.root, image_listing.SkippedFiles()):
            for key in _keys(path.rpartition("/")[2]):
                by_key[key].append(path)
        return by_key

    def _joined(self, text: str) -> epath.Path:
        if not storage.is_local(text):
            return epath.Path(text)
        # Unlike Path.expanduser, this leaves a name such as ~1.png alone.
        path = self.root / os.path.expanduser(text)  # noqa: PTH111
        return epath.Path(os.path.normpath(path)) if storage.is_local(path) else path

    def _spelled_like(self, path: epath.Path) -> list[epath.Path]:
        parent = path.parent
        if parent == path:
            return []
        parents = [parent]
        if _kind(parent) != "folder":
            parents = [x for x in self._spelled_like(parent) if _kind(x) == "folder"]
        return [x for folder in parents for x in self._entries(folder).get(_key(path.name), ())]


def _image_root(folder: Path, image_dir: str) -> epath.Path:
    places = [storage.absolute(image_dir)]
    if storage.is_local(image_dir):
        places.insert(0, storage.absolute(folder / Path(image_dir).expanduser()))
    for place in places:
        if place.is_dir():
            return place
    tried = " or ".join(dict.fromkeys(map(str, places)))
    raise InputError(f"data.image_dir should be the images' folder, but there is none at {tried}.")


def _entries_by_key(folder: epath.Path) -> dict[str, list[epath.Path]]:
    by_key = collections.defaultdict(list)
    for path in sorted(folder.iterdir()):
        for key in _keys(path.name):
            by_key[key].append(path)
    return by_key


def _keys(name: str) -> list[str]:
    """An image may be named with or without its suffix."""
    stems = [name.rpartition(".")[0]] if image_listing.has_image_suffix(name) else []
    return [_key(x) for x in (name, *stems)]


def _key(name: str) -> str:
    """macOS may store accents apart from their letters, and it and Windows ignore case."""
    return unicodedata.normalize("NFC", name).casefold()


def _kind(path: epath.Path) -> str | None:
    try:
        return "folder" if path.is_dir() else "file" if path.exists() else None
    except (OSError, ValueError):  # the cell is too long for a name, or holds a null
        return None
