"""Chooses an input shape that suits a data set's images, and brings images to it."""

import numpy as np

from calib_jax.config.sections import DataConfig
from calib_jax.data import decoding
from calib_jax.data.dataset import Examples
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.statistics import in_unit_range
from calib_jax.data.stored import StoredImages, in_threads
from calib_jax.errors import InputError

Shape = tuple[int, ...]


def choose_preprocessing(
    train: Examples, config: DataConfig, pillow_only: bool
) -> Preprocessing | None:
    """Chooses the input shape. Returns None if the inputs aren't images."""
    if not is_pixels(train):
        if config.image_size or config.channels or config.center_crop != 1:
            raise InputError(
                "data.image_size, channels and center_crop apply only to images: [N, H, W, C], "
                "as uint8 or as floats in [0, 1]."
            )
        return None
    shapes = _shapes(train, config.max_image_pixels, pillow_only)
    size = config.image_size or _natural_size(shapes, config.min_image_size, config.max_image_size)
    return Preprocessing(
        height=size[0],
        width=size[-1],
        channels=config.channels or max(shape[2] for shape in shapes),
        center_crop=config.center_crop,
        max_pixels=config.max_image_pixels,
        pillow_only=pillow_only,
    )


def is_pixels(examples: Examples) -> bool:
    return examples.inputs.ndim == 4 and in_unit_range(examples)


def fitted(examples: Examples, view: Preprocessing | None, name: str) -> Examples:
    """The examples as the network takes them. Nothing is decoded or resized until it is read."""
    inputs = examples.inputs
    if view is None:
        return examples
    if isinstance(inputs, np.ndarray):
        if inputs.shape[1:] == view.shape and view.center_crop == 1:
            return examples
        inputs = StoredImages.in_memory(inputs, name)
    return examples.replace(inputs=inputs.replace(preprocessing=view))


def _shapes(examples: Examples, max_pixels: int, pillow_only: bool) -> list[Shape]:
    if isinstance(examples.inputs, np.ndarray):
        return [examples.inputs.shape[1:]]
    sample = examples.sample().inputs
    assert isinstance(sample, StoredImages)

    def shape(index: int) -> Shape:
        source, name = sample.source(index)
        if isinstance(source, bytes):
            return decoding.measure(source, name, max_pixels, pillow_only)
        return source.shape

    return list(in_threads(shape, range(len(sample))))


def _natural_size(shapes: list[Shape], min_side: int, max_side: int | None) -> tuple[int, int]:
    """Returns the images' common size, or else a square, with its shorter side within bounds."""
    sizes = {shape[:2] for shape in shapes}
    side = int(np.median([min(shape[:2]) for shape in shapes]))
    height, width = sizes.pop() if len(sizes) == 1 else (side, side)
    scale = min(max(side, min_side), max_side or np.inf) / side
    return round(height * scale), round(width * scale)
