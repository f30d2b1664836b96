"""Process-wide settings. The commands apply them, and importing the library never does."""

import ctypes
import importlib.util
import io
import os
import platform
import sys
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def set_up(*, several_hosts: bool = False) -> None:
    tune_allocator()

    import jax

    from calib_jax._utils import storage

    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name can hold any bytes
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.platform == "linux":  # ImageNet's array_record keeps 1,024 files open
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    sys.path.append(str(Path.cwd()))  # for a config's module:factory
    # Only process 0 writes the cache. If it alone skipped compiling, a GPU job would hang.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and not several_hosts:
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder() / "compiled"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def tune_allocator() -> None:
    """Makes glibc keep freed memory, so that CPU steps don't page-fault on every buffer."""
    if _is_cpu_only() and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_MAX, 0)
        set_option(_M_TRIM_THRESHOLD, -1)
        set_option(_M_ARENA_MAX, 1)  # further arenas can't hold more than 64 MB in one piece


def _is_cpu_only() -> bool:
    """Asking JAX would start its threads, and each would already have an arena of its own."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms == "cpu"
    return not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
