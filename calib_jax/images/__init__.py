"""Image transformations that work under `jit`, on `[B, H, W, C]` batches."""

from calib_jax.images.chains import apply_chains
from calib_jax.images.crops import random_crop, random_flip
from calib_jax.images.operations import OPERATIONS

__all__ = ["OPERATIONS", "apply_chains", "random_crop", "random_flip"]
