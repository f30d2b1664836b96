"""From an image file's bytes to 8-bit pixels, as a viewer would show them."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from calib_jax.errors import UnreadableImageError

MAX_PIXELS = 80_000_000
# Not all that Pillow knows: some of its formats start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
_GREY_MODES = ("1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L")
_ORIENTATION_TAG, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)


def decode(
    content: bytes, name: str, *, max_pixels: int = MAX_PIXELS, least_side: int | None = None
) -> np.ndarray:
    """`[H, W, 1]` or `[H, W, 3]`. A JPEG may shrink towards `least_side`, which is much faster."""
    with _opened(content, name, max_pixels) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        return as_displayed(image)


def measure(content: bytes, name: str, max_pixels: int = MAX_PIXELS) -> tuple[int, int, int]:
    """The shape that `decode` gives, from the header."""
    with _opened(content, name, max_pixels) as image:
        turned = image.getexif().get(_ORIENTATION_TAG) in _QUARTER_TURNS
        turned &= image.format != "TIFF"  # whose size Pillow has turned already
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if image.mode in _GREY_MODES else 3


def is_image(file: IO[bytes]) -> bool:
    try:
        Image.open(file, formats=_FORMATS)
    except Exception as error:  # such as a table that begins with a format's magic letters
        return isinstance(error, Image.DecompressionBombError)
    return True


def as_displayed(image: Image.Image) -> np.ndarray:
    """Upright, in 8 bits, and over white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return np.clip(values * (255 / white), 0, 255).round().astype(np.uint8)[..., None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode)))


@contextlib.contextmanager
def _opened(content: bytes, name: str, max_pixels: int) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        limit = min(max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or max_pixels))
        raise UnreadableImageError(
            f"{name} is too large: it has over {limit:,} pixels (data.max_image_pixels)."
        ) from error
    except UnidentifiedImageError as error:
        cause = f"it is none of {', '.join(_FORMATS)}" if content else "the file is empty"
        raise UnreadableImageError(f"{name} can't be read as an image: {cause}.") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableImageError(f"{name} can't be read as an image: {error}.") from error
