"""The one train step, and the pieces around it, for use in any loop."""

from calib_jax.training.state import TrainState, init_state
from calib_jax.training.step import make_adapt_step, make_measure_step, make_train_step

__all__ = ["TrainState", "init_state", "make_adapt_step", "make_measure_step", "make_train_step"]
