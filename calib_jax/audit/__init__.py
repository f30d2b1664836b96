"""Audits and compares saved predictions, from any framework."""

from calib_jax.audit.api import Audit, ModelComparison, compare, evaluate

__all__ = ["Audit", "ModelComparison", "compare", "evaluate"]
