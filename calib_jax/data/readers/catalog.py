"""The data sets that a config can name."""

import dataclasses
import importlib.resources
import shlex

import numpy as np
from etils import epath

from calib_jax._utils import checks, storage
from calib_jax.data import image_listing
from calib_jax.data.dataset import PARTS, Dataset, Examples
from calib_jax.data.readers import fashion_mnist, folders, imagenet, manifests, npz, tfds
from calib_jax.data.readers.cifar import CIFAR10, CIFAR100
from calib_jax.data.readers.manifests import ManifestKeys
from calib_jax.data.readers.search import Search
from calib_jax.data.readers.svhn import find_svhn
from calib_jax.errors import InputError
from calib_jax.predictions.tables import table_files

_UNPACKED = {
    "cifar10": CIFAR10.find_unpacked,
    "cifar100": CIFAR100.find_unpacked,
    "svhn": find_svhn,
    "tiny_imagenet": imagenet.find_tiny_imagenet,
    "imagenet": imagenet.find_imagenet,
}
_PACKED = {
    "cifar10": [CIFAR10.find_archive],
    "cifar100": [CIFAR100.find_archive],
    "tiny_imagenet": [imagenet.find_tiny_imagenet_archive],
}
_TFDS_NAMES = {"svhn": "svhn_cropped", "imagenet": "imagenet2012"}
NAMES = ("quickstart", "custom", *_UNPACKED)


def read_dataset(
    name: str,
    data_dir: epath.PathLike | None = None,
    *,
    download_data: bool = False,
    image_dir: epath.PathLike | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    group_by_folder: bool = False,
) -> Dataset:
    """Reads a data set from the files that it was published or prepared as.

    Args:
      name: "quickstart" (included in the package), "cifar10", "cifar100", "svhn", "tiny_imagenet",
        "imagenet", "fashion_mnist", or the name of any prepared TFDS data set. "custom" reads
        `data_dir` itself, which is then a manifest, an `.npz`, or has a folder of images for each
        class.
      data_dir: where to look. The default is `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.
      download_data: whether to download the official files into `data_dir` if they are missing.
      image_dir: the folder of a manifest's images, if it isn't the manifest's own.
      path_column, label_column, group_column: a manifest's columns, if they have other names than
        "path", "label" and "group". `group_column` may also name an array of an `.npz`, or a
        feature of a TFDS set. Without it, a run takes one such as `patient_id` as the group.
      group_by_folder: whether the images of one folder form a group, which no split may divide.

    Returns:
      The data set. Images in folders are not decoded until a run needs them.

    Example:
      >>> read_dataset("quickstart").train.inputs.shape
      (6000, 28, 28, 1)
    """
    keys = ManifestKeys(
        image_dir=str(image_dir) if image_dir else None,
        path_column=path_column,
        label_column=label_column,
        group_column=group_column,
        group_by_folder=group_by_folder,
    )
    if name == "custom":
        return _read_custom(data_dir, keys)
    tfds_keys = dataclasses.replace(keys, group_column=None)
    refuse_keys(keys if name in NAMES else tfds_keys, f"the data set {name!r}")
    if name == "quickstart":
        return _read_quickstart()
    if not isinstance(name, str) or not name:
        raise InputError(f"data.name must name a data set. {checks.suggestion('', NAMES)}")
    search = Search(data_dir)
    finders = [_UNPACKED[name]] if name in _UNPACKED else []
    tfds_name = _TFDS_NAMES.get(name, name)
    finders.append(lambda search: tfds.find_tfds(tfds_name, search, name, group_column))
    if name == "fashion_mnist" and not group_column:
        finders.append(fashion_mnist.find_fashion_mnist)
    dataset = search.first(
        name,
        finders,
        archive_finders=_PACKED.get(name, []),
        download=download_data,
        remedy=_remedy(name, search.root),
    )
    return dataset.replace(is_benchmark=name in NAMES)


def _remedy(name: str, root: epath.Path) -> str:
    if name == "imagenet":
        return (
            "Its terms allow no automatic download: get it from image-net.org, and pass the "
            "folder that holds train/WNID/ and val/WNID/ as `data_dir`."
        )
    if name in NAMES:
        return "Or pass the folder that holds it as `data_dir`."
    command = shlex.join(["tfds", "build", name, f"--data_dir={root}"])
    return (
        f"If it is a TFDS set, prepare it with `{command}`, which needs TensorFlow. "
        f"{checks.suggestion(name, NAMES)}"
    )


def refuse_keys(keys: ManifestKeys, data: str) -> None:
    """Refuses keys that don't apply, because ignoring one could silently divide a group."""
    if given := [name for name, value in vars(keys).items() if value]:
        raise InputError(f"data.{given[0]} doesn't apply to {data}.")


def _read_custom(data_dir: epath.PathLike | None, keys: ManifestKeys) -> Dataset:
    expected = (
        "a folder with a folder of images for each class, a manifest such as a .csv, or an .npz"
    )
    if not data_dir:
        raise InputError(f"The custom configs need `data_dir`: {expected}.")
    path = storage.absolute(data_dir)
    if not path.exists():
        raise InputError(f"`data_dir` {path} doesn't exist. It should be {expected}.")
    if path.is_dir():
        refuse_keys(dataclasses.replace(keys, group_by_folder=False), "a folder, but to a manifest")
        return folders.read_folder(path, keys.group_by_folder)
    if table_files.is_table(path.name):
        return manifests.read_dataset(path, keys)
    if path.suffix.lower() != ".npz":
        raise InputError(f"`data_dir` should be {expected}, and {path} is none of those.")
    refuse_keys(dataclasses.replace(keys, group_column=None), "an .npz")
    return npz.read_npz(path, keys.group_column)


def _read_quickstart() -> Dataset:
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
    names = fashion_mnist.CLASS_NAMES
    return Dataset(name="quickstart", class_names=names, train=train, test=test, is_benchmark=True)


def read_other_distribution(
    name: str, data_dir: epath.PathLike | None, *, download: bool = False
) -> Examples:
    """Reads out-of-distribution images, labelled -1: a named test set, or all under a path."""
    path = storage.absolute(name)
    if name in NAMES or not path.exists():
        if name.startswith((".", "/", "~")) or "://" in name or name.lower().endswith(".npz"):
            raise InputError(f"evaluation.ood names {path}, which doesn't exist.")
        if prepared := tfds.prepared_folder(_TFDS_NAMES.get(name, name), Search(data_dir)):
            examples = tfds.Prepared(prepared, labelled=False).last_split()
        else:
            *_, examples = read_dataset(name, data_dir, download_data=download).parts.values()
    elif path.is_dir():
        with image_listing.reporting() as skipped:
            examples = folders.labelled({"": image_listing.image_files(path, skipped)}, [""])
    else:
        parts, _, _ = npz.read_parts(path)
        found = [parts[name]["images"] for name in PARTS if "images" in parts.get(name, {})]
        images = found[-1] if found else np.empty(0)
        if images.size and images.dtype.kind in "iuf" and npz.are_8_bit_values(images):
            images = images.astype(np.uint8) if images.ndim == 4 else images
        examples = Examples.numbered(images, np.zeros(len(images)))
    if not len(examples):
        raise InputError(f"evaluation.ood names {path}, which holds no images.")
    return examples.replace(labels=np.full(len(examples), -1, np.int32))
