"""Brings an image of any size to a network's input shape, on the host."""

import dataclasses
import math

import numpy as np
from PIL import Image

from calib_jax._utils.records import Record
from calib_jax.data import decoding, intensities
from calib_jax.errors import InputError
from calib_jax.images.pixels import MAX_IMAGE_PIXELS, with_pillow

Source = bytes | np.ndarray  # an image file's content, or [H, W, C] pixels
Box = tuple[float, float, float, float]  # left, top, right, bottom

_WIDEST_ASPECT = 4 / 3
_CROP_ATTEMPTS = 10
_DRAFT_MARGIN = 3  # a JPEG is decoded at no less than this times the size that is needed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preprocessing(Record):
    """A run's own preprocessing, kept in its config.json.

    Attributes:
      height, width, channels: of the result.
      center_crop: the fraction of the largest central window of that aspect which is kept.
      max_pixels: larger files are refused before they are decoded.
      intensity_range: the values of a deep image that become black and white. Without one, they
        are what an image viewer assumes.
      has_integer_intensities: whether the deep training images held integers.
      pillow_only: whether files are decoded as in the first release, for the runs that it made.
      resizing: "window" resamples the central window in one bicubic step. The others are exactly
        what pretrained networks were given: "stretch" resizes the whole image, and "shorter_side"
        keeps its aspect and then crops its centre.
      resample: the name of Pillow's filter for those two. By default a stretch is bilinear, and
        anything else bicubic.
    """

    height: int
    width: int
    channels: int
    center_crop: float = 1.0
    max_pixels: int = MAX_IMAGE_PIXELS
    intensity_range: intensities.Range | None = None
    has_integer_intensities: bool = False
    pillow_only: bool = False
    resizing: str = "window"
    resample: str | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def shorter_side(self) -> int:
        """The length of an image's shorter side before the central crop."""
        return round(min(self.height, self.width) / self.center_crop)

    @property
    def filter(self) -> Image.Resampling:
        usual = "bilinear" if self.resizing == "stretch" else "bicubic"
        name = usual if self.resizing == "window" else self.resample or usual
        return Image.Resampling[name.upper()]

    @property
    def draft_side(self) -> int | None:
        """The size towards which a large JPEG may shrink while it is decoded."""
        return _DRAFT_MARGIN * max(self.height, self.width) if self.resizing == "window" else None

    def central(self, source: Source, name: str) -> np.ndarray:
        """The view for evaluation."""
        pixels = self._in_8_bits(self.decoded(source, name), name)
        if self.resizing == "window":
            return self._resized(pixels, self._central_box(pixels))
        size = self.width, self.height
        if self.resizing == "shorter_side":
            (height, width), shorter = pixels.shape[:2], min(pixels.shape[:2])
            size = self.shorter_side * width // shorter, self.shorter_side * height // shorter
        left, top = (size[0] - self.width) // 2, (size[1] - self.height) // 2
        box = left, top, left + self.width, top + self.height
        pixels = with_pillow(pixels, lambda image: image.resize(size, self.filter).crop(box))
        return self._resized(pixels, (0, 0, self.width, self.height))

    def random(
        self, source: Source, name: str, rng: np.random.RandomState, min_area: float
    ) -> np.ndarray:
        """ImageNet's training view: a window of random area, and of aspect 3/4 to 4/3."""
        pixels = self._in_8_bits(self.decoded(source, name, at_full_size=True), name)
        height, width = pixels.shape[:2]
        for _ in range(_CROP_ATTEMPTS):
            area = rng.uniform(min_area, 1) * height * width
            aspect = _WIDEST_ASPECT ** rng.uniform(-1, 1) * self.width / self.height
            across, down = math.sqrt(area * aspect), math.sqrt(area / aspect)
            if across <= width and down <= height:
                left, top = rng.uniform(0, width - across), rng.uniform(0, height - down)
                box = left, top, min(left + across, width), min(top + down, height)
                return self._resized(pixels, box)
        return self._resized(pixels, self._central_box(pixels))

    def decoded(self, source: Source, name: str, *, at_full_size: bool = False) -> np.ndarray:
        """The pixels at their own bit depth."""
        if not isinstance(source, bytes):
            return source
        return decoding.read_pixels(
            source,
            name,
            max_pixels=self.max_pixels,
            least_side=None if at_full_size else self.draft_side,
            pillow_only=self.pillow_only,
        )

    def raw_intensities(self, image: np.ndarray) -> np.ndarray:
        """An array in the units of `intensity_range`, or as uint8 if it was scaled already.

        To a run that trained on integers, floats in [0, 1] can't be raw. They are fractions of
        65,535 if that puts them within its range, and otherwise they are pixels.
        """
        is_fraction = image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1
        if not (self.intensity_range and self.has_integer_intensities and is_fraction):
            return image
        raw = np.rint(image * intensities.FULL_16_BITS)
        is_within = self.intensity_range[0] <= np.median(raw) <= self.intensity_range[1]
        return raw if is_within else intensities.to_8_bits(image, None)

    def _in_8_bits(self, source: np.ndarray, name: str) -> np.ndarray:
        channels = source.shape[-1]
        if channels != self.channels and {channels, self.channels} != {1, 3}:
            raise InputError(f"{name} has {channels} channels, and the run takes {self.channels}.")
        return intensities.to_8_bits(source, self.intensity_range)

    def _central_box(self, pixels: np.ndarray) -> Box:
        height, width = pixels.shape[:2]
        scale = self.center_crop * min(height / self.height, width / self.width)
        left = max(width - scale * self.width, 0) / 2
        top = max(height - scale * self.height, 0) / 2
        return left, top, width - left, height - top

    def _resized(self, pixels: np.ndarray, box: Box) -> np.ndarray:
        size = self.width, self.height
        if pixels.shape[:2] != size[::-1] or box != (0, 0, *size):
            pixels = with_pillow(pixels, lambda x: x.resize(size, Image.Resampling.BICUBIC, box))
        if pixels.shape[-1] > self.channels:
            return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return np.broadcast_to(pixels, self.shape)
