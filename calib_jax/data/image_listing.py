"""Finds and reads image files, and counts what else a folder holds."""

import collections
import contextlib
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from calib_jax._utils.text import warn
from calib_jax.data import decoding, unread_formats
from calib_jax.errors import InputError, UnreadableImageError

AnyPath = Any  # pathlib's, or etils', which reaches cloud storage but which a server lacks

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")
# A file with one of these is an image, so it is named if it can't be read. Others are sniffed.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif"),
)


class SkippedFiles:
    """Counts the files in an image folder that are skipped, by kind."""

    def __init__(self) -> None:
        self.counts = collections.Counter[str]()
        self._advice: dict[str, str] = {}

    def add(self, kind: str, count: int = 1) -> None:
        self.counts[kind] += count

    def add_file(self, path: AnyPath, head: bytes = b"") -> None:
        """A file that is no image that we read. `head` holds its first bytes."""
        if known := unread_formats.recognise(path.name, head):
            self.add(f"{known.name} files")
            advice = f"{path} is in the {known.name} format, which isn't read. {known.remedy}."
            self._advice.setdefault(known.name, advice)
        else:
            self.add(f"{path.suffix.lower()} files" if path.suffix else "files with no extension")

    def summary(self) -> str:
        """Empty if nothing was skipped."""
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in self.counts.most_common())
        return " ".join([f"Skipped: {kinds}.", *self._advice.values()]) if kinds else ""


@contextlib.contextmanager
def reporting() -> Iterator[SkippedFiles]:
    """Reports skipped files as a warning, or adds them to an error that they may explain."""
    skipped = SkippedFiles()
    try:
        yield skipped
    except InputError as error:
        raise InputError(f"{error} {skipped.summary()}".strip()) from error
    warn(filter(None, [skipped.summary()]))


def image_files(folder: AnyPath, skipped: SkippedFiles) -> list[str]:
    """Every image under a folder, in sorted order."""
    return list(_walk(folder, (), skipped))


def images_in(places: Iterable[str], as_path: Callable[[str], AnyPath]) -> list[str]:
    """The files that a user named, and the images under the folders."""
    paths = []
    with reporting() as skipped:
        for place in places:
            path = as_path(place).expanduser()
            if not path.exists():
                raise InputError(f"There is no file or folder {place}.")
            if not (files := image_files(path, skipped) if path.is_dir() else [place]):
                raise InputError(f"There are no images in {place}.")
            paths += files
    return paths


def read_file(path: str, as_path: Callable[[str], AnyPath]) -> bytes:
    try:
        return as_path(path).read_bytes()
    except OSError as error:
        raise UnreadableImageError(f"{path} can't be read: {error.strerror or error}.") from error


def _walk(folder: AnyPath, above: tuple[str, ...], skipped: SkippedFiles) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:
        skipped.add("links back to a folder above")
        return
    for path in entries(folder, skipped):
        # The suffix goes first, to spare a million requests on ImageNet.
        if has_image_suffix(path.name):
            yield str(path)
        elif path.is_dir():
            yield from _walk(path, (*above, real), skipped)
        elif not path.exists():
            skipped.add("broken links")
        else:
            with path.open("rb") as file:
                head = file.read(unread_formats.HEAD_BYTES)
                is_raw = path.name.lower().endswith(unread_formats.RAW_SUFFIXES)
                if not is_raw and decoding.is_image(file):
                    yield str(path)
                else:
                    skipped.add_file(path, head)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def entries(folder: AnyPath, skipped: SkippedFiles) -> list[AnyPath]:
    every = list(folder.iterdir())
    shown = [p for p in every if p.name[0] != "." and p.name.lower() not in _CLUTTER]
    if len(shown) < len(every):
        skipped.add("hidden or system files and folders", len(every) - len(shown))
    return sorted(shown, key=lambda path: unicodedata.normalize("NFC", path.name))
