"""Unpacks tar and zip archives safely: links and paths outside the folder are refused."""

import functools
import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from etils import epath

from calib_jax._utils.text import say
from calib_jax.data.readers.cache import cached_folder
from calib_jax.errors import InputError


def unpacked_copy(archive: epath.Path) -> epath.Path:
    return cached_folder([archive], functools.partial(unpack, archive))


def unpack(archive: epath.Path, folder: Path) -> None:
    say(f"Unpacking {archive}")
    folder, members = folder.resolve(), _zip_files if archive.suffix == ".zip" else _tar_files
    try:
        with archive.open("rb") as file:
            for name, content in members(file):
                target = (folder / name).resolve()
                if content is None or folder not in target.parents:
                    raise InputError(
                        f"{archive} is refused: {name!r} in it is a link, or leaves its folder."
                    )
                target.parent.mkdir(parents=True, exist_ok=True)
                with content, target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"The archive {archive} is cut short or damaged ({str(error).splitlines()[0]}). Get "
            "it again, as `download_data=True` does."
        ) from error


def _tar_files(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes] | None]]:
    with tarfile.open(fileobj=file) as archive:
        for member in archive:
            if not member.isdir():
                yield member.name, archive.extractfile(member) if member.isfile() else None


def _zip_files(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes] | None]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                yield member.filename, archive.open(member)
