"""Fingerprints the files and the runs that a run reads, such as a teacher."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.config.user_reads import Opened
from calib_jax.errors import InputError
from calib_jax.runs.stored_run import StoredRun


def named_in(arguments: Any) -> Iterator[str]:
    """The files and runs that a factory's arguments name. Compiled readers open them unnoticed."""
    if isinstance(arguments, dict):
        arguments = [value for key, value in arguments.items() if key != "name"]
    if isinstance(arguments, list | tuple):
        for value in arguments:
            yield from named_in(value)
    elif isinstance(arguments, str) and arguments:
        path = os.path.expanduser(arguments)  # noqa: PTH111, since any text may stand here
        if os.path.isfile(path) or is_run(path):  # noqa: PTH113
            yield str(Path(path).absolute()) if storage.is_local(path) else path


def read_by(opened: Opened) -> set[str]:
    """A run stands for its own files, which also change when it is only scored again."""

    def owner(file: Path) -> Path:
        is_record = file.name in ("config.json", "results.json")
        runs = [file.parent] if is_record else []
        runs += [folder.parent for folder in file.parents if folder.name == "checkpoints"]
        return next((run for run in runs if is_run(str(run))), file)

    return {str(owner(Path(file))) for file in opened.read - opened.written}


def is_run(path: str) -> bool:
    """Whether it is the directory of a finished run."""
    if not (os.path.isdir(path) or path.startswith("gs://")):  # noqa: PTH112
        return False
    try:
        return StoredRun.open(path).is_finished
    except InputError:
        return False


def fingerprints(paths: Iterable[str]) -> Json:
    """A digest for each path that exists."""
    return {path: digest for path in sorted(paths) if (digest := _digest(path))}


def changed(stored: Json) -> list[str]:
    """The paths that now hold something else. One that is gone can't have changed a result."""
    return [path for path, digest in fingerprints(stored).items() if digest != stored[path]]


def _digest(path: str) -> str | None:
    try:
        if is_run(path):
            return StoredRun.open(path).model_fingerprint()
        digest, place = hashlib.sha256(), Path(path)
        files = sorted(place.iterdir()) if place.is_dir() else [place]
        for file in (files := [x for x in files if x.is_file()]):
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    except (OSError, InputError):
        return None
    return digest.hexdigest()[:16] if files else None
