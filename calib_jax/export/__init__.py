"""Saves a finished run as one file that runs without calib_jax: ONNX or StableHLO."""

from calib_jax.export.exporter import export_run

__all__ = ["export_run"]
