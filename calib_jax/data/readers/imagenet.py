"""ImageNet and Tiny-ImageNet in their folders. Their labelled `val` is our test set."""

import importlib.metadata
import itertools
import re

from etils import epath

from calib_jax._utils.text import decoded, listed
from calib_jax.data import image_listing
from calib_jax.data.dataset import Dataset
from calib_jax.data.readers import folders
from calib_jax.data.readers.search import Search
from calib_jax.errors import InputError

_TINY = "tiny-imagenet-200"
_IMAGENET_FOLDERS = ("", "imagenet", "ImageNet", "imagenet2012", "ILSVRC2012")
_KAGGLE_FOLDER, _KAGGLE_LABELS = "ILSVRC/Data/CLS-LOC", "LOC_val_solution.csv"
_INNER_FOLDERS = ("", _KAGGLE_FOLDER, "Data/CLS-LOC")
_OFFICIAL_LABELS = "tensorflow_datasets/datasets/imagenet2012/validation_labels.txt"


def find_imagenet(search: Search) -> Dataset | None:
    search.note("train/ with val/", "imagenet/train/ with imagenet/val/", f"{_KAGGLE_FOLDER}/")
    for base, inner in itertools.product(_IMAGENET_FOLDERS, _INNER_FOLDERS):
        root = search.root / base / inner
        parts = folders.part_folders(root) if root.is_dir() else {}
        if {"train", "validation"} <= parts.keys():
            return _read_imagenet(root, {"train": parts["train"], "test": parts["validation"]})
    return None


def _read_imagenet(root: epath.Path, places: dict[str, epath.Path]) -> Dataset:
    with image_listing.reporting() as skipped:
        train = folders.read_classes(places["train"], skipped)
        if folders.subfolders(places["test"]):
            test = folders.read_classes(places["test"], skipped)
        else:  # as the official archive unpacks, and as Kaggle's copy has it
            test, (source, wnid_of) = {}, _validation_labels(root)
            for file in image_listing.image_files(places["test"], skipped):
                if (wnid := wnid_of.get(epath.Path(file).stem.lower())) is None:
                    raise InputError(
                        f"{source} gives no class for {file}. Keep the official file names, or "
                        "sort the images into a folder for each class."
                    )
                test.setdefault(wnid, []).append(file)
        return folders.from_classes("imagenet", {"train": train, "test": test}, places)


def _validation_labels(root: epath.Path) -> tuple[str, dict[str, str]]:
    """Where they came from, and the class of each validation image by its name in lower case."""
    for folder in (root, *root.parents[:3]):
        if (path := folder / _KAGGLE_LABELS).exists():
            return str(path), dict(re.findall(r"(\w+_\d+)(?:\.jpeg)?\W+(n\d{8})\b", _text(path)))
    # Found without importing TFDS, which is slow.
    package = importlib.metadata.distribution("tensorflow-datasets")
    wnids = _wnids(_text(epath.Path(str(package.locate_file(_OFFICIAL_LABELS)))))
    return "The official list", {f"ilsvrc2012_val_{n:08d}": x for n, x in enumerate(wnids, 1)}


def find_tiny_imagenet(search: Search) -> Dataset | None:
    root = search.folder([_TINY], ["wnids.txt"])
    return _read_tiny(root) if root else None


def find_tiny_imagenet_archive(search: Search) -> Dataset | None:
    root = search.archive(f"{_TINY}.zip", _TINY)
    return _read_tiny(root) if root else None


def _read_tiny(root: epath.Path) -> Dataset:
    places = {"train": root / "train", "test": root / "val"}
    _require_tiny_files(*places.values(), root / "wnids.txt")
    train: folders.Classes = {wnid: [] for wnid in _wnids(_text(root / "wnids.txt"))}
    with image_listing.reporting() as skipped:
        train |= folders.read_classes(places["train"], skipped)
        test = folders.read_classes(places["test"], skipped)
    # Unless val/ has been sorted into a folder for each class, as many PyTorch users do.
    if unsorted := test.pop("images", None):
        annotations = places["test"] / "val_annotations.txt"
        _require_tiny_files(annotations)
        wnid_of = dict(re.findall(r"([\w-]+\.jpeg)\W+(n\d{8})\b", _text(annotations)))
        for file in unsorted:
            name = epath.Path(file).name
            if name.lower() not in wnid_of:
                raise InputError(f"{annotations} gives no class for {name}.")
            test.setdefault(wnid_of.pop(name.lower()), []).append(file)
        if wnid_of:
            raise InputError(
                f"{annotations} lists images that are missing: {listed(list(wnid_of))}."
            )
    return folders.from_classes("tiny_imagenet", {"train": train, "test": test}, places)


def _require_tiny_files(*paths: epath.Path) -> None:
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} is missing. Unpack {_TINY}.zip again.")


def _wnids(text: str) -> list[str]:
    return re.findall(r"\bn\d{8}\b", text)


def _text(path: epath.Path) -> str:
    return (decoded(path.read_bytes()) or "").lower()
