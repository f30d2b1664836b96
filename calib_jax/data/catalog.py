"""The data sets that a config can name."""

import functools
import importlib.resources
from collections.abc import Callable

import numpy as np
from etils import epath

from calib_jax import _checks
from calib_jax.data.cifar import read_cifar
from calib_jax.data.dataset import Dataset, Examples

_FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def _read_quickstart(data_dir: epath.Path | None) -> Dataset:
    """The sample of Fashion-MNIST inside the package; its `ids` are rows of the full set."""
    sample = importlib.resources.files("calib_jax.data") / "fashion_mnist" / "sample.npz"
    with sample.open("rb") as file, np.load(file) as arrays:
        train, test = (
            Examples(
                inputs=arrays[f"{part}_images"],
                labels=arrays[f"{part}_labels"].astype(np.int32),
                ids=arrays[f"{part}_ids"],
            )
            for part in ("train", "test")
        )
    names = tuple(_FASHION_CLASSES.split(","))
    return Dataset(name="quickstart", class_names=names, train=train, test=test)


READERS: dict[str, Callable[[epath.Path | None], Dataset]] = {
    "quickstart": _read_quickstart,
    "cifar10": functools.partial(read_cifar, "cifar10"),
    "cifar100": functools.partial(read_cifar, "cifar100"),
}


def read_dataset(name: str, data_dir: epath.PathLike | None = None) -> Dataset:
    """Reads "quickstart" (embedded), or "cifar10" or "cifar100" from under `data_dir`."""
    _checks.choice("data.name", name, READERS)
    return READERS[name](None if data_dir is None else epath.Path(data_dir).expanduser())
