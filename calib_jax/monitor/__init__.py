"""Watches a model's predictions after its release, as `calib-jax monitor` does."""

from calib_jax.monitor.api import Monitoring, check

__all__ = ["Monitoring", "check"]
