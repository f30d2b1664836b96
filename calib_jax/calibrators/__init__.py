"""Calibrators: fitted on held-out predictions, then applied as pure functions."""

from calib_jax.calibrators.temperature import Temperature, fit_temperature

__all__ = ["Temperature", "fit_temperature"]
