"""Settings for the whole process, which importing the library must leave alone."""

import io
import os
import sys
from pathlib import Path


def set_up() -> None:
    import jax

    from calib_jax import _files

    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name can hold any bytes
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.platform == "linux":  # ImageNet's array_record keeps 1,024 files open
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.path.append(str(Path.cwd()))  # for a config's module:factory
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(_files.cache_folder() / "compiled"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
