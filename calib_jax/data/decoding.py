"""Decodes image files to upright pixels, at the file's own bit depth."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from calib_jax.data import deep_formats, unread_formats
from calib_jax.errors import ImageTooLargeError, UnreadableImageError
from calib_jax.images.pixels import MAX_IMAGE_PIXELS

# Not all that Pillow knows: some of its formats start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_GREY_MODES = ("1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L")
_PHOTOMETRIC_TAG = 0x0106
_MAX_METADATA_BYTES = 2**26


def read_pixels(
    content: bytes,
    name: str,
    *,
    max_pixels: int = MAX_IMAGE_PIXELS,
    least_side: int | None = None,
    pillow_only: bool = False,
) -> np.ndarray:
    """`[H, W, 1]` or `[H, W, 3]`: uint8, or the file's own integers or floats if it is deeper.

    Args:
      least_side: a JPEG may shrink towards this size, which is much faster.
      pillow_only: read as the first release did. Pillow cuts 16-bit colour to 8 bits, takes the
        first page of a TIFF, and leaves a deep white-is-zero TIFF inverted.
    """
    _raise_pillows_limits(max_pixels)
    with _explained(content, name, max_pixels):
        if not pillow_only and (deep := deep_formats.opened(content)):
            _require_within(deep.shape, max_pixels)
            return _upright(deep.read(), deep.orientation)
        with _opened(content, max_pixels) as image:
            if least_side:
                image.draft(None, (least_side, least_side))
            return pixels_of(image, pillow_only)


def measure(
    content: bytes, name: str, max_pixels: int = MAX_IMAGE_PIXELS, pillow_only: bool = False
) -> tuple[int, int, int]:
    """The shape that `read_pixels` gives, from the header."""
    _raise_pillows_limits(max_pixels)
    with _explained(content, name, max_pixels):
        if not pillow_only and (deep := deep_formats.opened(content)):
            _require_within(deep.shape, max_pixels)
            (height, width, channels), orientation = deep.shape, deep.orientation
        else:
            with _opened(content, max_pixels) as image:
                (width, height), channels = image.size, 1 if image.mode in _GREY_MODES else 3
                # Pillow has turned a TIFF's size already.
                orientation = 1 if image.format == "TIFF" else deep_formats.orientation_of(image)
    return (width, height, channels) if orientation > 4 else (height, width, channels)


def is_image(file: IO[bytes]) -> bool:
    try:
        Image.open(file, formats=_FORMATS)
    except Exception as error:  # such as a table that begins with a format's magic letters
        return isinstance(error, Image.DecompressionBombError)
    return True


def pixels_of(image: Image.Image, pillow_only: bool = False) -> np.ndarray:
    """Returns the pixels with EXIF rotation applied and any transparency composited over white."""
    image.load()  # which turns a TIFF, and removes its orientation
    orientation = deep_formats.orientation_of(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        if not pillow_only and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0:
            values = deep_formats.inverted(values, 16)
    else:
        mode = "L" if image.mode in _GREY_MODES else "RGB"
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        values = np.asarray(image if image.mode == mode else image.convert(mode))
    return _upright(np.atleast_3d(values), orientation)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation. Values 5 to 8 are values 1 to 4 after a transpose."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    flipped_axes = [(), (1,), (0, 1), (0,)][(orientation - 1) % 4]
    return np.ascontiguousarray(np.flip(pixels, flipped_axes))


@contextlib.contextmanager
def _opened(content: bytes, max_pixels: int) -> Iterator[Image.Image]:
    with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        _require_within(image.size, max_pixels)
        yield image


def _raise_pillows_limits(max_pixels: int) -> None:
    """They can only be set for the whole process, so they are never lowered."""
    if Image.MAX_IMAGE_PIXELS and max_pixels > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _MAX_METADATA_BYTES)


def _require_within(shape: tuple[int, ...], max_pixels: int) -> None:
    if shape[0] * shape[1] > max_pixels:
        raise Image.DecompressionBombError


@contextlib.contextmanager
def _explained(content: bytes, name: str, max_pixels: int) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(
            f"{name} is too large: it has over {max_pixels:,} pixels (data.max_image_pixels)."
        ) from error
    except Exception as error:  # the decoders raise many kinds
        cause = str(error)
        if known := unread_formats.recognise(name, content):
            cause = f"it is in the {known.name} format. {known.remedy}"
        elif isinstance(error, ModuleNotFoundError):
            cause = "this kind of TIFF needs `pip install tifffile imagecodecs`"
        elif isinstance(error, UnidentifiedImageError):
            cause = f"it is none of {', '.join(_FORMATS)}" if content else "the file is empty"
        raise UnreadableImageError(f"{name} can't be read as an image: {cause}.") from error
