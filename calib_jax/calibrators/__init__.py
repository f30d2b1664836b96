"""Post-hoc calibrators, which are fitted on held-out predictions and applied as pure functions.

Each takes logits as its first argument, or probabilities as `probs=`. It never guesses from the
values which of the two you have.
"""

from calib_jax.calibrators.base import Calibrator, load
from calib_jax.calibrators.beta import BetaCalibration, fit_beta
from calib_jax.calibrators.biased_temperature import BiasedTemperature, fit_biased_temperature
from calib_jax.calibrators.cutoff import AnswerCutoff, Cutoff, fit_cutoff
from calib_jax.calibrators.histogram import HistogramBinning, fit_histogram
from calib_jax.calibrators.identity import Identity
from calib_jax.calibrators.isotonic import IsotonicRegression, fit_isotonic
from calib_jax.calibrators.selection import Choice, choose
from calib_jax.calibrators.structured import (
    StructuredMatrixScaling,
    StructuredVectorScaling,
    fit_sms,
    fit_svs,
)
from calib_jax.calibrators.temperature import Temperature, fit_temperature
from calib_jax.calibrators.thresholds import fit_decision_threshold
from calib_jax.calibrators.vector import VectorScaling, fit_vector

__all__ = [
    "AnswerCutoff",
    "BetaCalibration",
    "BiasedTemperature",
    "Calibrator",
    "Choice",
    "Cutoff",
    "HistogramBinning",
    "Identity",
    "IsotonicRegression",
    "StructuredMatrixScaling",
    "StructuredVectorScaling",
    "Temperature",
    "VectorScaling",
    "choose",
    "fit_beta",
    "fit_biased_temperature",
    "fit_cutoff",
    "fit_decision_threshold",
    "fit_histogram",
    "fit_isotonic",
    "fit_sms",
    "fit_svs",
    "fit_temperature",
    "fit_vector",
    "load",
]
