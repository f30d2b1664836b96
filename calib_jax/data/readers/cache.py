"""Cached folders that are derived from the user's files, and kept outside `data_dir`."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from etils import epath

from calib_jax._utils import storage
from calib_jax.errors import InputError

_VERSION = 1  # of the folders' layout; raising it rebuilds them all
_LOCATION_VARIABLE = "CALIB_JAX_DATA_CACHE"
_MANIFEST = ".calib_jax_manifest.json"  # the size of each file, by its path within the folder


def cached_folder(
    sources: Sequence[epath.Path],
    fill: Callable[[Path], None],
    variant: str = "",
    *,
    expected_files: Sequence[str] = (),
) -> epath.Path:
    """Returns a cached folder, and builds it first if it is missing, incomplete or out of date.

    Args:
      sources: the files that the folder is derived from. It is rebuilt when they change.
      fill: writes the contents into the empty folder that it is given.
      variant: any other setting that the contents depend on.
      expected_files: the names of all the files that `fill` writes, if they are known in advance.
        The first release wrote no manifest, and its folders are reused only if they hold these.
    """
    stats = [(str(storage.absolute(path)), path.stat()) for path in sources]
    identity = [_VERSION, variant, *((name, stat.length, stat.mtime) for name, stat in stats)]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    folder = _root() / f"{sources[0].name}-{digest}"
    if not _is_complete(folder, expected_files):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with storage.locked(f"{folder}.lock"):
            if not _is_complete(folder, expected_files):  # another process may have built it
                _build(folder, fill)
    return epath.Path(folder)


def require_space(folder: Path, num_bytes: int, purpose: str) -> None:
    """Refuses to begin a copy that would fill the disk."""
    if (free := shutil.disk_usage(folder).free) < num_bytes:
        raise InputError(
            f"{purpose} needs {num_bytes / 1e9:.1f} GB, but {_root()} has {free / 1e9:.1f} GB "
            f"free. Set {_LOCATION_VARIABLE} to a folder with more room. Hosts that share that "
            "folder make the copy only once."
        )


def _root() -> Path:
    named = os.environ.get(_LOCATION_VARIABLE)
    if named and not storage.is_local(named):
        raise InputError(f"{_LOCATION_VARIABLE} must be a local or mounted folder, got {named}.")
    return Path(named).expanduser().absolute() if named else storage.cache_folder() / "data"


def _is_complete(folder: Path, expected_files: Sequence[str]) -> bool:
    """Returns whether every file is still there. Cache cleaners delete files one at a time."""
    if expected_files and not (folder / _MANIFEST).exists():
        return all((folder / name).is_file() for name in expected_files)
    try:
        sizes = json.loads((folder / _MANIFEST).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def _build(folder: Path, fill: Callable[[Path], None]) -> None:
    """Fills a temporary folder and renames it, so that no reader sees a half-written one."""
    partial, stale = Path(f"{folder}.partial"), Path(f"{folder}.stale")

    def clean_up() -> None:
        for path in (partial, stale):
            shutil.rmtree(path, ignore_errors=True)

    clean_up()
    partial.mkdir()
    try:
        fill(partial)
        files = (path for path in partial.rglob("*") if path.is_file())
        sizes = {str(path.relative_to(partial)): path.stat().st_size for path in files}
        (partial / _MANIFEST).write_text(json.dumps(sizes))
        if folder.exists():
            folder.rename(stale)
        partial.rename(folder)
    finally:
        clean_up()
