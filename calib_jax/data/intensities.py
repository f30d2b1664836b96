"""Brings deep images to 8 bits: 12-bit, 16-bit, signed and floating-point ones.

One range serves a whole data set. Scaling each image by its own would erase absolute values, such
as a density or a temperature, which may be what tells the classes apart.
"""

from collections.abc import Sequence

import numpy as np

Range = Sequence[float]  # the intensities that become black and white

# What is known of each image. `kind` is NumPy's letter for a deep image's type, or else empty.
EXTENT = np.dtype(
    [("kind", "S1"), ("low", "f8"), ("high", "f8"), ("usual_low", "f8"), ("usual_high", "f8")]
)
FEW_LEVELS = 20
FULL_16_BITS = 65535
_TAIL = 0.001
_MAX_SAMPLE = 2**14
_MIN_VALUES_TO_DETECT_PADDING = 8


def to_8_bits(values: np.ndarray, window: Range | None) -> np.ndarray:
    """Values beyond the window are clipped, and NaN is black. 8-bit pixels stay as they are."""
    if values.dtype == np.uint8:
        return values
    scaled: np.ndarray
    if window is None:  # in float32, exactly as runs without a range were trained
        scaled = np.nan_to_num(values.astype(np.float32))
        scaled *= 255 / nominal_white(values.dtype.kind, scaled.max())
    else:
        scaled = (values.astype(np.float64) - window[0]) * (255 / (window[1] - window[0]))
    return np.clip(np.nan_to_num(scaled, copy=False), 0, 255).round().astype(np.uint8)


def nominal_white(kind: str, highest: float) -> int:
    """What an image viewer takes for white."""
    return FULL_16_BITS if kind != "f" else 1 if highest <= 1 else 255


def extent(values: np.ndarray) -> tuple[str, float, float, float, float]:
    """An image's dtype kind, minimum and maximum, then those two without hot pixels and padding."""
    if values.dtype == np.uint8:
        return "", 0, 255, 0, 255
    kind, finite = values.dtype.kind, values[np.isfinite(values)]
    if not finite.size:
        return kind, np.nan, np.nan, np.nan, np.nan
    sample = np.sort(finite[:: finite.size // _MAX_SAMPLE | 1]).astype(float)
    tail = min(int(np.ceil(_TAIL * len(sample))), (len(sample) - 1) // 2)
    usual = np.unique(sample[tail : len(sample) - tail])
    if len(usual) > _MIN_VALUES_TO_DETECT_PADDING:
        # A scanner pads with one value, far below all others or at the top of the type's range.
        width = usual[-2] - usual[1]
        is_top_a_marker = usual[-1] in (32767, FULL_16_BITS) or usual[-1] >= 1e20
        drop_last = bool(is_top_a_marker and usual[-1] - usual[-2] > width)
        usual = usual[int(usual[1] - usual[0] > width) : len(usual) - drop_last]
    return kind, float(finite.min()), float(finite.max()), usual[0], usual[-1]


def choose_range(extents: np.ndarray) -> tuple[float, float] | None:
    """From the training images' lowest value to their highest, or None if none needs a range.

    Outliers are ignored if they would extend one end by more than the width of the usual values.
    """
    deep = extents[is_deep(extents)]
    if not len(deep):
        return None
    low, high = float(deep["low"].min()), float(deep["high"].max())
    white = nominal_white(deep["kind"][0].decode(), high)
    if 2 * len(deep) < len(extents) and low >= 0 and white / 4 < high <= white:
        return None  # a few 16-bit photos among 8-bit ones should look like them
    usual_low, usual_high = float(deep["usual_low"].min()), float(deep["usual_high"].max())
    if width := usual_high - usual_low:
        low = usual_low if usual_low - low > width else low
        high = usual_high if high - usual_high > width else high
    return (low, high) if low < high else None


def is_deep(extents: np.ndarray) -> np.ndarray:
    return (extents["kind"] != b"") & np.isfinite(extents["low"])


def loses_contrast(extents: np.ndarray, window: Range | None) -> np.ndarray:
    """Whether each image varies, but is left with fewer than `FEW_LEVELS` grey levels."""
    if window is None:
        whites = [nominal_white(x["kind"].decode(), x["high"]) for x in extents]
        low, high = np.zeros(len(extents)), np.array(whites)
    else:
        low, high = (np.full(len(extents), end) for end in window)
    span = np.clip(extents["usual_high"], low, high) - np.clip(extents["usual_low"], low, high)
    varies = extents["usual_high"] > extents["usual_low"]
    return is_deep(extents) & varies & (255 * span < FEW_LEVELS * (high - low))


def describe(window: Range | None) -> str:
    if window is None:
        return "the range that an image viewer assumes"
    return f"the intensity range from {window[0]:g} to {window[1]:g}"
