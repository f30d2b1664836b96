"""Applies a saved calibrator, with its prior, sets, threshold and cut-off. It needs NumPy alone.

Every command gets its answers from this code, so what was audited is what a server does.
"""

from calib_jax.serving.rule import Rule, load

__all__ = ["Rule", "load"]
