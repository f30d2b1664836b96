"""Saves a finished run as an ONNX or StableHLO model, with all that it needs to be served."""

from calib_jax.export.exporter import export_run

__all__ = ["export_run"]
