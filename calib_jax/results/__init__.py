"""Predictions, the metrics that score them, and the results that a run stores."""

from calib_jax.results.definitions import Metric

__all__ = ["Metric"]
