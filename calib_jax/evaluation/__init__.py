"""Evaluations of a trained model. `evaluation.custom` in a config names one of your own."""

from calib_jax.evaluation.contract import Evaluation, TrainedModel

__all__ = ["Evaluation", "TrainedModel"]
