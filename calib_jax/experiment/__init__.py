"""From a config to a finished run, and from a finished run to a predictor."""

from calib_jax.config.lookup import get_config
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment import families
from calib_jax.experiment.configuration import make_config
from calib_jax.experiment.loader import evaluate_run, load
from calib_jax.experiment.scoring import score
from calib_jax.experiment.trainer import train

__all__ = [
    "Predictor",
    "evaluate_run",
    "families",
    "get_config",
    "load",
    "make_config",
    "score",
    "train",
]
