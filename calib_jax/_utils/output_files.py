"""Writes the files that users name, without replacing anything that they would miss."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from calib_jax._utils import storage
from calib_jax.errors import InputError

if TYPE_CHECKING:  # calib_jax.serving imports this module, and needs NumPy alone
    from etils import epath

# A folder of ours is known by its first file, and owns these names.
_OWNED_NAMES = {
    "run": (
        *("config.json", "results.json", "report.html", "metrics.jsonl", "history.json"),
        *("checkpoints", "predictions", "summaries", "unfamiliar.npz"),
    ),
    "study": ("study.json", "report.html"),
}
_START_OF_A_PAGE = b'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
_STUDY_MARK = b"<summary>Each run's command</summary>"  # every release's study page has it


class Kind(NamedTuple):
    """A kind of output. A file is only ever replaced by another of its kind.

    Attributes:
      description: such as "a saved calibrator", for messages.
      recognizes: whether an existing file is of this kind.
      owner: "run" or "study", if this is one of the files that such a folder reserves.
    """

    description: str
    recognizes: Callable[[epath.Path], bool]
    owner: str | None = None


class Output(NamedTuple):
    path: epath.PathLike
    kind: Kind
    content: bytes | Iterable[bytes]


def has_json_keys(path: epath.Path, *keys: str) -> bool:
    """Whether the file is a JSON record that calib_jax wrote, with these keys."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(record, dict) and record.keys() >= {"format_version", *keys}


CALIBRATOR = Kind("a saved calibrator", lambda path: has_json_keys(path, "kind"))
PAGE = Kind("a report from calib_jax", lambda path: path.read_bytes().startswith(_START_OF_A_PAGE))
STUDY_PAGE = Kind(
    "a study's report from calib_jax", lambda path: _STUDY_MARK in path.read_bytes(), "study"
)
PLOT = Kind("a plot from Matplotlib", lambda path: b"Matplotlib" in path.read_bytes())


def write(*outputs: Output, inputs: Iterable[epath.PathLike] = ()) -> None:
    """Writes all the outputs atomically, or none of them. `inputs` are what the command read."""
    inputs = list(inputs)
    for output in outputs:
        require_replaceable(output.path, output.kind, inputs)
    storage.write_together({storage.absolute(output.path): output.content for output in outputs})


def require_replaceable(
    path: epath.PathLike, kind: Kind, inputs: Iterable[epath.PathLike] = ()
) -> None:
    """The checks of `write`, for a command to make before any long work."""
    target = storage.absolute(path)
    if reason := _reason_to_keep(target, kind, inputs):
        remedy = "Move or rename it." if kind.owner else "Choose another path."
        raise InputError(f"{path} {reason} Nothing was written. {remedy}")


def _reason_to_keep(target: epath.Path, kind: Kind, inputs: Iterable[epath.PathLike]) -> str | None:
    if any(_is_same_file(target, storage.absolute(path)) for path in inputs):
        return "is an input of this command, so writing would overwrite it."
    for entry in (target, *target.parents):
        for owner, names in _OWNED_NAMES.items():
            if (
                owner != kind.owner
                and entry.name in names
                and has_json_keys(entry.parent / names[0])
            ):
                return f"is reserved for the {owner} in {entry.parent}."
    if not target.exists():
        return None
    if storage.is_local(target):
        status = Path(target).stat()
        if not stat.S_ISREG(status.st_mode):
            return "is a folder or a device, not a file."
        if not status.st_mode & stat.S_IWUSR:
            return "is read-only."
        if not status.st_size:  # as mktemp leaves it
            return None
    return None if kind.recognizes(target) else f"exists, and is not {kind.description}."


def _is_same_file(a: epath.Path, b: epath.Path) -> bool:
    if not (storage.is_local(a) and storage.is_local(b)):
        return a == b
    return a.exists() and b.exists() and os.path.samefile(a, b)  # noqa: PTH121
