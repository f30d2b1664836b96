"""Audits saved predictions, from any framework."""

from calib_jax.audit.api import Audit, evaluate

__all__ = ["Audit", "evaluate"]
