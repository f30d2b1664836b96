"""Post-hoc calibrators, which are fitted on held-out predictions and applied as pure functions.

Each takes logits as its first argument, or probabilities as `probs=`. It never guesses from the
values which of the two you have.
"""

from calib_jax.calibrators.base import Calibrator, load
from calib_jax.calibrators.curves import (
    BetaCalibration,
    HistogramBinning,
    IsotonicRegression,
    fit_beta,
    fit_histogram,
    fit_isotonic,
)
from calib_jax.calibrators.cutoff import Cutoff, fit_cutoff
from calib_jax.calibrators.temperature import Temperature, fit_temperature
from calib_jax.calibrators.vector import VectorScaling, fit_vector

__all__ = [
    "BetaCalibration",
    "Calibrator",
    "Cutoff",
    "HistogramBinning",
    "IsotonicRegression",
    "Temperature",
    "VectorScaling",
    "fit_beta",
    "fit_cutoff",
    "fit_histogram",
    "fit_isotonic",
    "fit_temperature",
    "fit_vector",
    "load",
]
