"""Looks at every image once: what its bytes and its pixels hash to, and what its intensities are.

What is learned of a file is cached under its path, size and times, so a later launch reads only
the files that have changed.
"""

import contextlib
import hashlib
import io

import numpy as np
from etils import epath
from tqdm import tqdm

from calib_jax._utils import storage
from calib_jax.data import decoding, intensities
from calib_jax.data.preprocessing import Source
from calib_jax.data.stored import StoredImages, Versioned, in_threads
from calib_jax.errors import UnreadableImageError

_DIGEST = "S32"  # in hexadecimal, because NumPy strips zero bytes from the end of a string
SURVEY = np.dtype([("content", _DIGEST), ("pixels", _DIGEST), ("extent", intensities.EXTENT)])
_CACHE_VERSION = 1  # raise it when a survey's meaning changes
_MIN_DECODED_SIDE = 2048  # larger JPEGs are compared at a reduced size, to bound the memory


def survey(images: StoredImages, *, decode: bool, max_pixels: int) -> np.ndarray:
    """A `SURVEY` of each image. Without `decode`, only the `content` is meaningful."""

    def survey_one(index: int) -> tuple:
        try:
            source, name = images.source(index)
        except UnreadableImageError as error:  # it is reported if it is ever used
            source, name = str(error).encode(), ""
        return _of_source(source, name, decode, max_pixels)

    records, unsurveyed = np.zeros(len(images), SURVEY), np.arange(len(images))
    store, rows = images.store, images.rows.tolist()
    if isinstance(store, Versioned):
        variant = f"{_CACHE_VERSION} {decode and max_pixels} {store.location}"
        name = _digest(variant.encode(errors="replace"))
        cache = epath.Path(storage.cache_folder() / f"surveys/{name}.npz")
        versions = in_threads(store.version, rows, per_task=256)
        keys = np.array([_digest(x.encode(errors="backslashreplace")) for x in versions], _DIGEST)
        unsurveyed = _fill_from_cache(cache, keys, records)
    progress = tqdm(
        in_threads(survey_one, unsurveyed.tolist()),
        "Reading each image once",
        total=len(unsurveyed),
        leave=False,
        delay=2,
        disable=None,
    )
    for index, record in zip(unsurveyed, progress, strict=True):
        records[index] = record
    if isinstance(store, Versioned) and len(unsurveyed):
        order, buffer = np.argsort(keys), io.BytesIO()
        np.savez(buffer, keys=keys[order], surveys=records[order])
        with contextlib.suppress(OSError):  # a read-only cache only costs time
            storage.write_atomically(cache, buffer.getvalue())
    return records


def survey_arrays(inputs: np.ndarray, intensity_scale: float | None) -> np.ndarray:
    """For `[N, ...]` arrays. They count as deep images only if they have an `intensity_scale`."""
    records = np.zeros(len(inputs), SURVEY)
    records["content"] = records["pixels"] = [_pixel_digest(_as_saved(image)) for image in inputs]
    if intensity_scale:
        for index, image in enumerate(inputs):
            records["extent"][index] = intensities.extent(raw_intensities(image, intensity_scale))
    return records


def raw_intensities(inputs: np.ndarray, intensity_scale: float) -> np.ndarray:
    """The values as they were saved; as integers if they are whole."""
    values = inputs if intensity_scale == 1 else np.rint(inputs * intensity_scale)
    return values if np.any(values % 1) or abs(values).max() > 2**31 else values.astype(np.int64)


def full_fingerprint(surveys: np.ndarray, labels: np.ndarray) -> str:
    return _digest(surveys["content"].tobytes() + labels.astype("<i4").tobytes())[:16]


def _of_source(source: Source, name: str, decode: bool, max_pixels: int) -> tuple:
    content = _digest(source if isinstance(source, bytes) else source.tobytes())
    if decode and isinstance(source, bytes):
        with contextlib.suppress(UnreadableImageError):
            source = decoding.read_pixels(
                source, name, max_pixels=max_pixels, least_side=_MIN_DECODED_SIDE
            )
    if not decode or isinstance(source, bytes):
        return content, content, ("", 0, 0, 0, 0)
    return content, _pixel_digest(source), intensities.extent(_without_repeated_grey(source))


def _as_saved(image: np.ndarray) -> np.ndarray:
    """Floats that are 8-bit pixels divided by 255 are the same image as those pixels."""
    if image.dtype.kind != "f" or image.ndim != 3:
        return image
    pixels = np.rint(image.clip(0, 1) * 255)
    return pixels.astype(np.uint8) if abs(pixels / 255 - image).max() < 1e-7 else image


def _pixel_digest(image: np.ndarray) -> str:
    """The same for an image in a file and in an array."""
    image = _without_repeated_grey(image)
    values = image if image.dtype == np.uint8 else image.astype(np.float64)
    return _digest(f"{values.shape}".encode() + values.tobytes())


def _without_repeated_grey(image: np.ndarray) -> np.ndarray:
    """A grey image is the same image when it is saved as RGB."""
    is_rgb = image.ndim == 3 and image.shape[-1] == 3
    is_grey = is_rgb and all(np.array_equal(image[..., 0], image[..., c]) for c in (1, 2))
    return image[..., :1] if is_grey else image


def _fill_from_cache(cache: epath.Path, keys: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Returns the indices that the cache doesn't know."""
    try:
        with np.load(cache) as stored:
            known, surveys = stored["keys"], stored["surveys"].astype(SURVEY, casting="no")
    except Exception:  # it is absent or damaged, and is simply made again
        return np.arange(len(keys))
    places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    is_known = known[places] == keys
    records[is_known] = surveys[places[is_known]]
    return np.flatnonzero(~is_known)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
