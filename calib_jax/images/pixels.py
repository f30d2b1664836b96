"""Converts between stored uint8 pixels and the floats that a model takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

MAX_IMAGE_PIXELS = 80_000_000  # in one file, by default


def to_model_inputs(inputs: Any) -> Any:
    """Scales uint8 pixels to floats in [0, 1]. Any other dtype is returned unchanged."""
    return inputs.astype(np.float32) / 255 if inputs.dtype == np.uint8 else inputs


def to_eight_bits(images: Any) -> Any:
    """Rounds a batch of floats in [0, 1] to uint8. It works under `jit`."""
    return (images.astype(np.float32).clip(0, 1) * 255).round().astype(np.uint8)


def with_pillow(pixels: np.ndarray, change: Callable[[Any], Any]) -> np.ndarray:
    """Applies a Pillow function to `[H, W, C]` pixels: as RGB if C is 3, else to each channel."""
    from PIL import Image

    planes = [pixels] if pixels.shape[-1] == 3 else np.moveaxis(pixels, -1, 0)
    return np.dstack([np.asarray(change(Image.fromarray(plane))) for plane in planes])


def to_pixels(inputs: Any) -> np.ndarray:
    """Converts floats in [0, 1] back to uint8 pixels, as a NumPy array."""
    inputs = np.asarray(inputs)
    return inputs if inputs.dtype == np.uint8 else np.round(inputs * 255).astype(np.uint8)
