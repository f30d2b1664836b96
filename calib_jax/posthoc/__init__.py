"""Post-hoc methods, which change a trained predictor. Each factory's name is a `posthoc.name`."""

from calib_jax.posthoc.contract import FittingData, Posthoc, Source
from calib_jax.posthoc.last_layer_laplace import laplace
from calib_jax.posthoc.view_averaging import tta

__all__ = ["FittingData", "Posthoc", "Source", "laplace", "tta"]
