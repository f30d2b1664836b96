"""SVHN's cropped digits (Netzer et al., 2011), from the official MATLAB files."""

import io

import numpy as np
from etils import epath

from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.readers.search import Search
from calib_jax.errors import InputError

_FILES = ("train_32x32.mat", "test_32x32.mat")


def find_svhn(search: Search) -> Dataset | None:
    search.note(" with ".join(_FILES))
    for folder in (search.root, search.root / "svhn", search.root / "SVHN"):
        if all((folder / file).exists() for file in _FILES):
            train, test = (_read(folder / file) for file in _FILES)
            return Dataset(name="svhn", class_names=tuple("0123456789"), train=train, test=test)
    return None


def _read(path: epath.Path) -> Examples:
    from scipy.io import loadmat

    content, remedy = path.read_bytes(), "Move it away, and run again with `download_data=True`."
    try:
        stored = loadmat(io.BytesIO(content))
        images, labels = np.moveaxis(stored["X"], -1, 0), stored["y"].ravel()
    except Exception as error:  # SciPy's reader raises many kinds
        raise InputError(f"The data file {path} is cut short or damaged. {remedy}") from error
    is_svhn = images.dtype == np.uint8 and images.shape == (len(labels), 32, 32, 3)
    if not (is_svhn and np.isin(labels, range(11)).all()):
        raise InputError(
            f"{path} should hold uint8 X of shape (32, 32, 3, N) and y from 1 to 10. {remedy}"
        )
    return Examples.numbered(np.ascontiguousarray(images), labels % 10)  # 10 is the digit 0
