"""Atomic writes, locks, and JSON files with a format version."""

from __future__ import annotations

import contextlib
import errno
import importlib.util
import json
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from calib_jax._utils import text
from calib_jax.errors import InputError

if TYPE_CHECKING:  # calib_jax.serving imports this module, and needs NumPy alone
    from etils import epath

Json = dict[str, Any]
# What file systems without locks answer. The last is Linux's ENOTSUPP, from NFS and Lustre.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


def cache_folder() -> Path:
    """For what can be made again: compiled code, unpacked archives and converted records."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "calib_jax"


def is_local(path: epath.PathLike) -> bool:
    return "://" not in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    """epath's own `resolve` would turn gs://bucket into a local folder named gs:."""
    from etils import epath

    if is_local(path):
        return epath.Path(path).expanduser().resolve()
    if os.fspath(path).startswith("gs://") and not importlib.util.find_spec("gcsfs"):
        raise InputError(f"{path} needs `pip install gcsfs google-cloud-storage`: the gcs extra.")
    return epath.Path(path)


@contextlib.contextmanager
def locked(lock_file: epath.PathLike, *, wait: bool = True) -> Iterator[None]:
    """Keeps other processes out, or warns that it can't. The lock dies with its process."""
    import filelock

    # A marker file, the fallback, would outlive a process that was killed.
    lock = filelock.FileLock(lock_file, timeout=-1 if wait else 0, fallback_to_soft=False)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            folder = Path(lock_file).parent
            text.warn([f"{folder} can't be locked. Don't use it from two processes at once."])
        yield


def write_atomically(path: epath.Path, content: bytes) -> None:
    write_together({path: content})


def write_together(contents: Mapping[epath.Path, bytes | Iterable[bytes]]) -> None:
    """Replaces each file atomically, in order, and none until all are safely on the disk.

    This is for files that calib_jax names. For one that a user names, see output_files.py.
    """
    staged: dict[Path, epath.Path] = {}
    try:
        for path, content in contents.items():
            chunks = [content] if isinstance(content, bytes) else content
            if not is_local(path):  # an object appears only once its upload has ended
                path.write_bytes(b"".join(chunks))
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            # Not the file's own name, or TensorBoard would read it.
            partial = Path(path).with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.partial")
            staged[partial] = path
            partial.unlink(missing_ok=True)  # so that a link in its place is never followed
            with partial.open("xb") as file:
                _copy_permissions(Path(path), file.fileno())
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
        for partial, path in staged.items():
            partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        for partial in staged:
            partial.unlink(missing_ok=True)


def _copy_permissions(replaced: Path, descriptor: int) -> None:
    """Keeps a private file private, and a server's file readable by the server."""
    # Only root may give a file away, and some file systems have no permissions.
    if replaced.is_file():
        status = replaced.stat()
        with contextlib.suppress(PermissionError):
            os.fchown(descriptor, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        with contextlib.suppress(PermissionError):
            os.fchmod(descriptor, status.st_mode & 0o777)


def to_json(record: Json, indent: int | None = None, *, version: int = 1) -> str:
    """The record as strict JSON, in which NaN and infinity become null.

    Each kind of file has its own format `version`, which rises only when its layout changes.
    """
    return json.dumps(_finite({"format_version": version, **record}), indent=indent) + "\n"


def read_versioned(content: bytes, path: epath.PathLike, *, newest: int) -> Json:
    """A record with its `format_version`, which is at most `newest`."""
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    check_version(record.get("format_version") if isinstance(record, dict) else None, path, newest)
    return record


def from_json(content: bytes, path: epath.PathLike) -> Json:
    """A record of a kind that has only ever had format 1, without its version."""
    record = read_versioned(content, path, newest=1)
    del record["format_version"]
    return record


def require_keys(record: Any, keys: Iterable[str], path: epath.PathLike) -> None:
    """Refuses a stored record that lacks any of these dotted keys."""
    for key in keys:
        value = record
        for name in key.split("."):
            if not isinstance(value, Mapping) or name not in value:
                raise InputError(f"{path} is damaged: it has no {key!r}. Restore it from a copy.")
            value = value[name]


def check_version(version: Any, path: epath.PathLike, newest: int) -> None:
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so calib_jax didn't write it.")
    if version > newest:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {newest}. "
            "Upgrade calib_jax."
        )


def _finite(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
