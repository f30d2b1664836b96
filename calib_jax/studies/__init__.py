"""Studies: many runs, summarised over seeds. `calib-jax sweep` runs one."""

from calib_jax.studies.frames import table, verdicts

__all__ = ["table", "verdicts"]
