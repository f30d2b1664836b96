"""Between stored pixels and what a model sees."""

from collections.abc import Callable
from typing import Any

import numpy as np


def to_model_inputs(inputs: Any) -> Any:
    """uint8 pixels become floats in [0, 1]. Anything else is left as it is."""
    return inputs.astype(np.float32) / 255 if inputs.dtype == np.uint8 else inputs


def with_pillow(pixels: np.ndarray, change: Callable[[Any], Any]) -> np.ndarray:
    """Changes `[H, W, C]` pixels as one RGB image, or else channel by channel."""
    from PIL import Image

    planes = [pixels] if pixels.shape[-1] == 3 else np.moveaxis(pixels, -1, 0)
    return np.dstack([np.asarray(change(Image.fromarray(plane))) for plane in planes])


def to_pixels(inputs: Any) -> np.ndarray:
    """Undoes `to_model_inputs`, on the host."""
    inputs = np.asarray(inputs)
    return inputs if inputs.dtype == np.uint8 else np.round(inputs * 255).astype(np.uint8)
