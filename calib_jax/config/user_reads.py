"""Notices the files that users' code opens, through Python's audit events."""

import contextlib
import contextvars
import dataclasses
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from calib_jax._utils import storage, tracebacks

_NOT_INPUTS = (".py", ".pyc")  # code has fingerprints of its own
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys", "/etc")
_WATCHED_PACKAGES: set[str] = set()


@dataclasses.dataclass
class Opened:
    """Absolute paths. A file that was also written, such as a log, is no input."""

    read: set[str] = dataclasses.field(default_factory=set)
    written: set[str] = dataclasses.field(default_factory=set)


_RECORDING = contextvars.ContextVar[tuple[Opened, set[FrameType]] | None]("opened", default=None)


def watch(module_name: str) -> None:
    """Python can't remove an audit hook, so it is added only once a config names users' code."""
    if not _WATCHED_PACKAGES:
        sys.addaudithook(_on_event)
    _WATCHED_PACKAGES.add(module_name.partition(".")[0])


@contextlib.contextmanager
def recording(into: Opened | None = None) -> Iterator[Opened]:
    """Collects what users' code opens within the block. An inner block hides its own."""
    opened = into or Opened()
    callers = {frame for frame, _ in traceback.walk_stack(sys._getframe())}
    token = _RECORDING.set((opened, callers))
    try:
        yield opened
    finally:
        _RECORDING.reset(token)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not (current := _RECORDING.get()) or isinstance(arguments[0], int):
        return
    (opened, callers), (name, _, flags) = current, arguments
    path = Path(os.fsdecode(name)).absolute()
    is_ignored = (
        path.suffix in _NOT_INPUTS
        or tracebacks.is_library(path)
        or any(map(path.is_relative_to, _SYSTEM_FOLDERS))
        or path.is_relative_to(storage.cache_folder())
    )
    if not is_ignored and _is_for_user_code(callers):
        (opened.written if flags & (os.O_WRONLY | os.O_RDWR) else opened.read).add(str(path))


def _is_for_user_code(callers: set[FrameType]) -> bool:
    """Not if an import or JAX's cache of compiled code opens the file on that code's behalf."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if frame in callers or package in ("importlib", "jax"):
            return False
        file = Path(frame.f_code.co_filename)
        is_own_file = file.is_absolute() and not tracebacks.is_library(file.resolve())
        if is_own_file or package in _WATCHED_PACKAGES - {"calib_jax"}:
            return True
    return False
