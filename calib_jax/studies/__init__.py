"""Studies: many runs, summarised over seeds. `calib-jax sweep` runs one."""

from calib_jax.studies.frames import table

__all__ = ["table"]
