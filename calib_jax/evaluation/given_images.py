"""The images that a user hands to a predictor: files, their bytes, Pillow images or arrays."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from calib_jax._utils.text import listed
from calib_jax.data import decoding, intensities
from calib_jax.data.image_listing import read_file
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError
from calib_jax.evaluation.image_answers import ids_of

SINGLE_IMAGE = str | bytes | os.PathLike | Image.Image


def as_batch(images: Any) -> Any:
    return [images] if isinstance(images, SINGLE_IMAGE) else images


def paths_as_ids(images: Any) -> list[str] | None:
    """The IDs that `predict` gives these images, or None unless they are all files."""
    if not all(isinstance(image, str | os.PathLike) for image in images):
        return None
    return ids_of(list(map(os.fspath, images)))


def checked_pixels(images: np.ndarray) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    if not np.all((images >= 0) & (images <= 1)):
        raise InputError(
            f"Images must be uint8, or floats in [0, 1], but these {images.dtype} values run "
            f"from {images.min()} to {images.max()}."
        )
    return images.astype(np.float32)


class GivenImages:
    """An image store that records which images don't suit the run's intensity range."""

    def __init__(self, images: Sequence[Any], view: Preprocessing, as_path: Callable[[str], Any]):
        self._images, self._view, self._as_path = images, view, as_path
        self._flattened: set[int] = set()
        self._unscaled: set[int] = set()

    def read(self, row: int) -> np.ndarray:
        image, view = self._images[row], self._view
        if isinstance(image, np.ndarray):
            if image.ndim not in (2, 3):
                raise InputError(
                    f"{self.name(row)} must be [H, W] or [H, W, C], got {image.shape}."
                )
            if not view.intensity_range or image.dtype == np.uint8:
                return checked_pixels(np.atleast_3d(image))
            values = view.raw_intensities(np.atleast_3d(image))
        else:
            if isinstance(image, Image.Image):
                values = decoding.pixels_of(image, view.pillow_only)
            else:
                is_content = isinstance(image, bytes)
                content = image if is_content else read_file(os.fspath(image), self._as_path)
                values = view.decoded(content, self.name(row))
            if view.intensity_range and values.dtype == np.uint8:
                self._unscaled.add(row)
        extent = np.array([intensities.extent(values)], intensities.EXTENT)
        if intensities.loses_contrast(extent, view.intensity_range).any():
            self._flattened.add(row)
        return values

    def name(self, row: int) -> str:
        image = self._images[row]
        return os.fspath(image) if isinstance(image, str | os.PathLike) else f"Image {row}"

    def warnings(self) -> Iterator[str]:
        scaling = intensities.describe(self._view.intensity_range)
        for rows, fault in (
            (self._flattened, f"keep fewer than {intensities.FEW_LEVELS} grey levels under"),
            (self._unscaled, "have 8 bits, so they aren't scaled by"),
        ):
            if rows:
                names = listed([self.name(row) for row in sorted(rows)])
                yield f"These images {fault} {scaling}, which this run uses: {names}."
