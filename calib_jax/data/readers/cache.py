"""Folders that are made once from the user's files, outside `--data_dir`."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from etils import epath

from calib_jax import _files


def cached_folder(
    sources: Sequence[epath.Path], fill: Callable[[Path], None], variant: str = ""
) -> epath.Path:
    """The folder that `fill` makes from these files. It is made again when they change."""
    stats = [(str(_files.absolute(path)), path.stat()) for path in sources]
    identity = [
        _files.FORMAT_VERSION,
        variant,
        *((name, stat.length, stat.mtime) for name, stat in stats),
    ]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    folder = _files.cache_folder() / "data" / f"{sources[0].name}-{digest}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _files.locked(f"{folder}.lock"):
            if not folder.exists():
                partial = Path(f"{folder}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return epath.Path(folder)
