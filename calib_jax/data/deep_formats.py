"""Reads the TIFF and PNG files that Pillow would read wrongly or not at all, by itself."""

import io
import math
import re
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    COMPRESSION,
    IMAGEDESCRIPTION,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    SAMPLEFORMAT,
    SAMPLESPERPIXEL,
)

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_CHANNELS = {2: 3, 4: 1, 6: 3}  # by colour type, without alpha; Pillow reads plain grey well
_ORIENTATION_TAG = 0x0112
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2
_TIFF_TYPES = {(16, 1): "u2", (16, 2): "i2", (32, 1): "u4", (32, 2): "i4", (32, 3): "f4"}
_LOSSLESS_COMPRESSIONS = (1, 5, 8, 32773, 32946)  # none, LZW, Deflate, PackBits and old Deflate
_IMAGEJ_STACK = re.compile(r"\bimages=(?!1\b)")  # a large one has a single page
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class DeepImage(NamedTuple):
    """A file whose header has been read. `shape` is `[H, W, C]` before it is turned upright."""

    shape: tuple[int, int, int]
    orientation: int
    read: Callable[[], np.ndarray]


def opened(content: bytes) -> DeepImage | None:
    """None for a file that is best left to Pillow."""
    if content.startswith(_TIFF_SIGNATURES):
        return _tiff(content)
    if content.startswith(_PNG_SIGNATURE) and content[24:25] == b"\x10" and content[25:26] != b"\0":
        return _png(content)
    return None


def orientation_of(image: Image.Image) -> int:
    """EXIF's, from 1 to 8. Only that tag is used, and unreadable EXIF counts as none."""
    try:
        return _valid_orientation(image.getexif().get(_ORIENTATION_TAG))
    except Exception:  # Pillow's EXIF parser raises many kinds
        return 1


def inverted(values: np.ndarray, bits: int) -> np.ndarray:
    """For a TIFF in which 0 is white."""
    if values.dtype.kind == "u":
        return 2**bits - 1 - values
    return -values if values.dtype.kind == "f" else ~values


def _valid_orientation(value: Any) -> int:
    return int(value) if value in range(1, 9) else 1


def _png(content: bytes) -> DeepImage:
    width, height, _, colour_type = struct.unpack(">IIBB", content[16:26])
    channels, image = _PNG_CHANNELS[colour_type], _with_pillow(content)
    orientation = orientation_of(image) if b"eXIf" in content else 1

    def read() -> np.ndarray:
        if channels == 1:  # grey and alpha, whose four bytes fit one RGBA pixel
            values = _unpacked_as(content, lambda _: "RGBA").view(">u2").astype(np.uint16)
        else:
            values = _in_16_bits(content)
        if (colour := image.info.get("transparency")) is not None:
            values[(values == colour).all(axis=-1)] = np.iinfo(np.uint16).max
        return _over_white(values) if values.shape[-1] > channels else values

    return DeepImage((height, width, channels), orientation, read)


def _tiff(content: bytes) -> DeepImage | None:
    """Pillow reads the usual kinds of TIFF exactly, so a server needs tifffile only for others."""
    if content.startswith(b"MM\0+"):  # Pillow misreads a big-endian BigTIFF's header
        return _unusual_tiff(content)
    try:
        image = _with_pillow(content)
    except (SyntaxError, ValueError, OSError):  # Pillow doesn't know this kind
        return _unusual_tiff(content)
    tags = image.tag_v2
    bits, number_format = tags.get(BITSPERSAMPLE, (1,))[0], tags.get(SAMPLEFORMAT, (1,))[0]
    photometric, samples = tags.get(PHOTOMETRIC_INTERPRETATION), tags.get(SAMPLESPERPIXEL, 1)
    if image.is_animated or _IMAGEJ_STACK.search(str(tags.get(IMAGEDESCRIPTION))):
        return _unusual_tiff(content)
    if bits <= 8 and number_format == 1 and not (photometric == _BLACK_IS_ZERO and samples > 2):
        return None
    dtype, compression = _TIFF_TYPES.get((bits, number_format)), tags.get(COMPRESSION, 1)
    # Pillow swaps the bytes of compressed big-endian numbers twice, unless they are uint16.
    is_misread = content.startswith(b"MM") and compression != 1 and dtype != "u2"
    if dtype and compression in _LOSSLESS_COMPRESSIONS and not is_misread:
        shape = image.height, image.width, samples  # Pillow turns a TIFF upright itself
        if (photometric, samples) == (_BLACK_IS_ZERO, 1):
            return DeepImage(shape, 1, lambda: np.asarray(image).astype(dtype)[..., None])
        if (photometric, samples, dtype, tags.get(PLANAR_CONFIGURATION, 1)) == (_RGB, 3, "u2", 1):
            return DeepImage(shape, 1, lambda: _in_16_bits(content))
    return _unusual_tiff(content)


def _with_pillow(content: bytes) -> Any:
    return Image.open(io.BytesIO(content), formats=("PNG", "TIFF"))


def _in_16_bits(content: bytes) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour, and the low one if told the other byte order."""
    high = _unpacked_as(content, lambda mode: mode)
    low = _unpacked_as(content, lambda mode: mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]])
    return high.astype(np.uint16) << 8 | low


def _unpacked_as(content: bytes, change: Callable[[str], str]) -> np.ndarray:
    """Decodes with a change to Pillow's raw mode, which says how bytes become pixels."""
    image = _with_pillow(content)
    for index, tile in enumerate(image.tile):
        mode, *others = [tile.args] if isinstance(tile.args, str) else tile.args
        image.tile[index] = tile._replace(args=(change(mode), *others))
    return np.asarray(image)


def _unusual_tiff(content: bytes) -> DeepImage | None:
    import tifffile

    series = tifffile.TiffFile(io.BytesIO(content)).series
    if not series:
        raise ValueError("the TIFF file is cut short or damaged")
    page, axes, sizes = series[0].keyframe, series[0].axes, series[0].shape
    others = {axis: size for axis, size in zip(axes, sizes, strict=True) if axis not in "YX"}
    count = math.prod(others.values())
    is_one_page = count == page.samplesperpixel
    is_8_bit = page.bitspersample <= 8 and page.sampleformat == 1
    is_grey_or_rgb = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    has_grey_channels = page.photometric == _BLACK_IS_ZERO and count > 2  # Pillow takes the first
    if is_one_page and (is_8_bit or not is_grey_or_rgb) and not has_grey_channels:
        return None
    if not is_one_page and others.get("C") != count:
        raise ValueError(
            f"it is a stack of {count // page.samplesperpixel} images. Save each as a file of its "
            "own, or stack them as the channels of an .npz"
        )
    alpha = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = alpha in (_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA)
    if (channels := count - has_alpha) not in (1, 3):
        raise ValueError(
            f"it has {channels} channels, and a file may have 1 or 3. Save such images in an .npz, "
            "which may have any number"
        )
    shape = page.imagelength, page.imagewidth

    def read() -> np.ndarray:
        values = np.moveaxis(series[0].asarray(), (axes.index("Y"), axes.index("X")), (0, 1))
        values = values.reshape(*shape, count)
        if values.dtype.kind not in "iuf":
            raise ValueError(f"its pixels are of the type {values.dtype}")
        if page.photometric == _WHITE_IS_ZERO:
            values[..., :channels] = inverted(values[..., :channels], page.bitspersample)
        return _over_white(values, alpha == _PREMULTIPLIED_ALPHA) if has_alpha else values

    orientation = _valid_orientation(page.tags.valueof(_ORIENTATION_TAG))
    return DeepImage((*shape, channels), orientation, read)


def _over_white(values: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """Composites over white. The largest alpha counts as opaque, as 12-bit data ends at 4,095."""
    colour, alpha = values[..., :-1], values[..., -1:]
    if alpha.min() == alpha.max() > 0:
        return colour
    opacity = alpha / max(float(alpha.max()), 1.0)
    white = 1.0 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    blended = colour * (1 if is_premultiplied else opacity) + white * (1 - opacity)
    return np.minimum(blended, max(white, colour.max())).astype(values.dtype)
