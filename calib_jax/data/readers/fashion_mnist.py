"""Fashion-MNIST (Xiao et al., 2017), from the official gzipped IDX files."""

import gzip
import zlib

import numpy as np
from etils import epath

from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.readers.search import Search
from calib_jax.errors import InputError

CLASS_NAMES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_FOLDERS = ("fashion-mnist", "FashionMNIST/raw")  # Debian's and torchvision's
_MARKER = "train-images-idx3-ubyte.gz"


def find_fashion_mnist(search: Search) -> Dataset | None:
    search.note(_MARKER)
    if not (folder := search.folder(_FOLDERS, [_MARKER])):
        return None
    train, test = (read_part(folder, prefix) for prefix in ("train", "t10k"))
    return Dataset(name="fashion_mnist", class_names=CLASS_NAMES, train=train, test=test)


def read_part(folder: epath.Path, prefix: str) -> Examples:
    images = _read_idx(folder / f"{prefix}-images-idx3-ubyte.gz", num_axes=3)
    labels = _read_idx(file := folder / f"{prefix}-labels-idx1-ubyte.gz", num_axes=1)
    if len(labels) != len(images) or labels.max() >= len(CLASS_NAMES):
        raise InputError(f"{file} should hold {len(images):,} labels from 0 to 9. Get it again.")
    return Examples.numbered(images[..., None], labels)


def _read_idx(path: epath.Path, num_axes: int) -> np.ndarray:
    """The format is four bytes that name the type, each axis's length, and then the values."""
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", num_axes, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * num_axes).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"The data file {path} is missing, cut short or damaged. Get it again."
        ) from error
