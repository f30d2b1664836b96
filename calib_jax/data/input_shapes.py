"""Chooses an input shape that suits a data set's images, and brings images to it."""

import numpy as np

from calib_jax.data import decoding
from calib_jax.data.dataset import Examples
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.statistics import in_unit_range
from calib_jax.data.stored import StoredImages, in_threads
from calib_jax.errors import InputError, UnreadableImageError

Shape = tuple[int, ...]


def choose_preprocessing(
    train: Examples,
    *,
    image_size: list[int],
    min_image_size: int,
    max_image_size: int | None,
    channels: int | None,
    center_crop: float,
    max_image_pixels: int,
    pillow_only: bool,
) -> Preprocessing | None:
    """Chooses the input shape from the config's `data` keys. Returns None for non-image inputs."""
    if not is_pixels(train):
        if image_size or channels or center_crop != 1:
            raise InputError(
                "data.image_size, channels and center_crop apply only to images: [N, H, W, C], "
                "as uint8 or as floats in [0, 1]."
            )
        return None
    shapes = _shapes(train, max_image_pixels, pillow_only)
    if image_size:
        height, width = image_size[0], image_size[-1]
    else:
        height, width = _natural_size(shapes, min_image_size, max_image_size)
    return Preprocessing(
        height=height,
        width=width,
        channels=channels or max(shape[2] for shape in shapes),
        center_crop=center_crop,
        max_pixels=max_image_pixels,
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


def without_unreadable(
    examples: Examples, max_pixels: int, pillow_only: bool
) -> tuple[Examples, list[str]]:
    """The examples whose images decode, and what is wrong with each of the others."""
    images = examples.inputs
    if isinstance(images, np.ndarray):
        return examples, []
    probe = Preprocessing(
        height=1, width=1, channels=1, max_pixels=max_pixels, pillow_only=pillow_only
    )

    def fault(index: int) -> str:
        try:
            probe.central(*images.source(index))
        except UnreadableImageError as error:
            return str(error)
        return ""

    faults = list(in_threads(fault, range(len(images))))
    return examples.take(np.flatnonzero([not x for x in faults])), [x for x in faults if x]


def _shapes(examples: Examples, max_pixels: int, pillow_only: bool) -> list[Shape]:
    if isinstance(examples.inputs, np.ndarray):
        return [examples.inputs.shape[1:]]
    sample = examples.sample().inputs
    assert isinstance(sample, StoredImages)

    def shape(index: int) -> Shape:
        source, name = sample.source(index)
        return (
            decoding.measure(source, name, max_pixels, pillow_only)
            if isinstance(source, bytes)
            else source.shape
        )

    return list(in_threads(shape, range(len(sample))))


def _natural_size(shapes: list[Shape], min_side: int, max_side: int | None) -> tuple[int, int]:
    """Returns the images' common size, or else a square, with its shorter side within bounds."""
    sizes = {shape[:2] for shape in shapes}
    side = int(np.median([min(shape[:2]) for shape in shapes]))
    height, width = sizes.pop() if len(sizes) == 1 else (side, side)
    scale = min(max(side, min_side), max_side or np.inf) / side
    return round(height * scale), round(width * scale)
