"""Settings for the whole process, which importing the library must leave alone."""

import os
import sys
from pathlib import Path


def set_up() -> None:
    import jax

    from calib_jax import _files

    sys.path.append(str(Path.cwd()))  # for a config's module:factory
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(_files.cache_folder() / "compiled"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
