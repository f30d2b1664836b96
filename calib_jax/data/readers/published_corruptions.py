"""Reads CIFAR-10-C, CIFAR-100-C and ImageNet-C (Hendrycks and Dietterich, 2019)."""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np
from etils import epath

from calib_jax._utils.text import listed
from calib_jax.data import image_listing
from calib_jax.data.dataset import Examples
from calib_jax.data.readers import folders, tfds, tfrecords
from calib_jax.data.readers.search import Search
from calib_jax.errors import InputError
from calib_jax.runs.corruption_scores import ALL_TYPES, SEVERITIES

# Those that uncertainty-baselines averages on CIFAR-100.
SEVENTEEN_TYPES = tuple(name for name in ALL_TYPES if name not in ("snow", "motion_blur"))
BENCHMARKS = {"cifar10": "CIFAR-10-C", "cifar100": "CIFAR-100-C", "imagenet": "ImageNet-C"}

Sets = dict[tuple[str, int], Callable[[], Examples]]  # a reader for each type and severity

_TFDS_NAMES = {"cifar10": "cifar10_corrupted", "imagenet": "imagenet2012_corrupted"}
_TFDS_TYPES = {"frosted_glass_blur": "glass_blur", "elastic": "elastic_transform"}
_CIFAR_SHAPE = (32, 32, 3)


class Regenerated(Sets):
    """Sets that TFDS corrupted afresh, so that they aren't the published images."""


def find_corrupted(
    dataset: str, class_names: Sequence[str], data_dir: epath.PathLike | None, *, download: bool
) -> Sets:
    """Those sets of the data set's benchmark that are present. None is read yet."""
    name = BENCHMARKS[dataset]
    spellings = [name, name.lower(), name.lower().replace("-", "_")]

    def read(folder: epath.Path) -> Sets | None:
        if dataset == "imagenet":
            return _imagenet_folders(folder, class_names) or None
        return _npy_files(folder) or (dataset == "cifar100" and _tfrecords(folder)) or None

    def in_folder(search: Search) -> Sets | None:
        path = search.folder(spellings, []) or search.root
        is_another = path.name.upper() in set(BENCHMARKS.values()) - {name}
        return read(path) if path.is_dir() and not is_another else None

    def in_archive(search: Search) -> Sets | None:
        return read(path) if (path := search.archive(f"{name}.tar", name)) else None

    return Search(data_dir).first(
        name,
        [in_folder, functools.partial(_tfds_folders, _TFDS_NAMES.get(dataset))],
        archive_finders=[] if dataset == "imagenet" else [in_archive],
        download=download,
        remedy="Set evaluation.corruptions_dir if it is elsewhere, or evaluation.corruptions="
        "generated for corruptions that need no files.",
    )


def read_severity(path: epath.Path, severity: int) -> Examples:
    """One of the five severities that a `<type>.npy` stacks."""
    if severity not in SEVERITIES:
        raise InputError(f"A severity is from 1 to 5, got {severity}.")
    images, labels = _load(path), _load(path.parent / "labels.npy")
    size, rest = divmod(len(images), len(SEVERITIES))
    if rest or not size or images.dtype != np.uint8 or images.shape[1:] != _CIFAR_SHAPE:
        raise InputError(
            f"{path} should hold five severities of uint8 32 x 32 x 3 images, stacked, but it is "
            f"{images.dtype} {images.shape}."
        )
    if labels.shape not in ((len(images),), (size,)):
        raise InputError(f"labels.npy is {labels.shape}, for {len(images):,} images in {path}.")
    rows = slice((severity - 1) * size, severity * size)
    return Examples.numbered(images[rows], np.resize(labels, len(images))[rows])


def _load(path: epath.Path) -> np.ndarray:
    if not path.exists():
        raise InputError(f"The data file {path} is missing.")
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"The data file {path} is cut short or damaged ({error}).") from error


def _npy_files(folder: epath.Path) -> Sets:
    files = {name: path for name in ALL_TYPES if (path := folder / f"{name}.npy").exists()}
    return {
        (name, severity): functools.partial(read_severity, path, severity)
        for name, path in files.items()
        for severity in SEVERITIES
    }


def _tfrecords(folder: epath.Path) -> Sets:
    def read(path: epath.Path) -> Examples:
        examples = [tfrecords.parse_example(record) for record in tfrecords.read_records(path)]
        try:
            pixels = [np.frombuffer(x["image"], np.uint8).reshape(_CIFAR_SHAPE) for x in examples]
            return Examples.numbered(np.stack(pixels), [x["label"] for x in examples])
        except (KeyError, ValueError) as error:
            raise InputError(f"{path} should hold a raw 32 x 32 x 3 image and a label.") from error

    paths = _by_type_and_severity(folder, r"(\w+)-([1-5])\.tfrecords")
    return {key: functools.partial(read, path) for key, path in paths.items()}


def _tfds_folders(tfds_name: str | None, search: Search) -> Sets | None:
    if tfds_name is None:
        return None
    search.note(f"{tfds_name}/ (TFDS)")
    base = search.root if search.root.name == tfds_name else search.root / tfds_name
    split = "test" if tfds_name.startswith("cifar") else "validation"

    def read(folder: epath.Path) -> Examples:
        return tfds.Prepared(folder).split(split)

    configs = _by_type_and_severity(base, r"(\w+)_([1-5])") if base.is_dir() else {}
    prepared = {key: tfds.prepared_folder(path.name, Search(base)) for key, path in configs.items()}
    sets: Sets = {key: functools.partial(read, path) for key, path in prepared.items() if path}
    return (Regenerated(sets) if tfds_name == _TFDS_NAMES["imagenet"] else sets) or None


def _by_type_and_severity(folder: epath.Path, pattern: str) -> dict[tuple[str, int], epath.Path]:
    matches = ((re.fullmatch(pattern, path.name), path) for path in folder.iterdir())
    paths = {(_TFDS_TYPES.get(m[1], m[1]), int(m[2])): path for m, path in matches if m}
    return {key: path for key, path in paths.items() if key[0] in ALL_TYPES}


def _imagenet_folders(root: epath.Path, class_names: Sequence[str]) -> Sets:
    """`<type>/<severity>/<wnid>/`, perhaps inside a folder for each of the five archives."""

    def read(folder: epath.Path) -> Examples:
        with image_listing.reporting() as skipped:
            classes = folders.read_classes(folder, skipped)
        if missing := [name for name in class_names if not classes.get(name)]:
            raise InputError(f"{folder} has no images of {listed(missing)}.")
        return folders.labelled(classes, class_names)

    groups = ("", "noise", "blur", "weather", "digital", "extra")
    types = {
        name: root / g / name for name in ALL_TYPES for g in groups if (root / g / name).is_dir()
    }
    return {
        (name, severity): functools.partial(read, folder / str(severity))
        for name, folder in types.items()
        for severity in SEVERITIES
        if (folder / str(severity)).is_dir()
    }
