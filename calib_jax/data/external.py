"""Brings images from outside a run's data set, such as corrupted ones, to its network's inputs."""

import numpy as np

from calib_jax.data import input_shapes, intensities, unreadable
from calib_jax.data.dataset import Examples
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError


def preprocess_external(
    data: RunData, examples: Examples, name: str, view: Preprocessing | None = None
) -> Examples:
    """`name` is what messages call the examples. `view` replaces the run's own preprocessing."""
    own = data.preprocessing
    examples, _ = unreadable.skip_if_asked(examples, data.config, bool(own and own.pillow_only))
    if isinstance(images := examples.inputs, np.ndarray) and images.ndim == 4:
        if own and (window := own.intensity_range):
            pixels = [intensities.to_8_bits(own.raw_intensities(x), window) for x in images]
            examples = examples.replace(inputs=np.stack(pixels))
        elif images.dtype == np.uint16:
            examples = examples.replace(inputs=images / np.float32(intensities.FULL_16_BITS))
    if own is None:
        theirs, ours = examples.inputs, data.splits["train"].inputs
        is_array = isinstance(theirs, np.ndarray)
        if not is_array or theirs.dtype != ours.dtype or theirs.shape[1:] != ours.shape[1:]:
            raise InputError(
                f"{name} must be {ours.dtype} {ours.shape[1:]}, as this run's data is."
            )
    elif not input_shapes.is_pixels(examples):
        raise InputError(f"{name} must be images: [N, H, W, C], uint8 or floats in [0, 1].")
    return input_shapes.fitted(examples, view or own, name)
