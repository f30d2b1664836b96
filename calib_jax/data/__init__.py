"""Data sets, their splits, and the sources that feed batches to the training loop."""

from calib_jax.data.dataset import Dataset, Examples, from_arrays
from calib_jax.data.readers.catalog import read_dataset

__all__ = ["Dataset", "Examples", "from_arrays", "read_dataset"]
