"""ImageNet and Tiny-ImageNet in their folders. Their labelled `val` is our test set."""

import re

from etils import epath

from calib_jax._text import decoded
from calib_jax.data import folders
from calib_jax.data.dataset import Dataset
from calib_jax.data.search import Search
from calib_jax.errors import InputError

_TINY = "tiny-imagenet-200"
_IMAGENET_FOLDERS = ("", "imagenet", "ImageNet", "imagenet2012", "ILSVRC2012")


def find_imagenet(search: Search) -> Dataset | None:
    search.note("train/ with val/", "imagenet/train/ with imagenet/val/")
    for root in (search.root / name for name in _IMAGENET_FOLDERS):
        parts = folders.part_folders(root) if root.is_dir() else {}
        if {"train", "validation"} <= parts.keys():
            places = {"train": parts["train"], "test": parts["validation"]}
            return folders.from_folders("imagenet", places)
    return None


def find_tiny_imagenet(search: Search) -> Dataset | None:
    root = search.folder([_TINY], ["wnids.txt"])
    return _read_tiny(root) if root else None


def find_tiny_imagenet_archive(search: Search) -> Dataset | None:
    root = search.archive(f"{_TINY}.zip", _TINY)
    return _read_tiny(root) if root else None


def _read_tiny(root: epath.Path) -> Dataset:
    places = {"train": root / "train", "test": root / "val"}
    for path in (*places.values(), root / "wnids.txt"):
        if not path.exists():
            raise InputError(f"{path} is missing. Unpack {_TINY}.zip again.")
    train: folders.Classes = {wnid: [] for wnid in _wnids(_text(root / "wnids.txt"))}
    train |= folders.read_classes(places["train"])
    test = folders.read_classes(places["test"])
    # Unless val/ has been sorted into a folder for each class, as many PyTorch users do.
    if unsorted := test.pop("images", None):
        annotations = places["test"] / "val_annotations.txt"
        wnid_of = _read_annotations(annotations)
        for file in unsorted:
            name = epath.Path(file).name
            if name.lower() not in wnid_of:
                raise InputError(f"{annotations} gives no class for {name}.")
            test.setdefault(wnid_of.pop(name.lower()), []).append(file)
        if wnid_of:
            raise InputError(
                f"{annotations} lists images that are missing: {folders.listed(list(wnid_of))}."
            )
    return folders.from_classes("tiny_imagenet", {"train": train, "test": test}, places)


def _read_annotations(path: epath.Path) -> dict[str, str]:
    if not path.exists():
        raise InputError(f"{path} is missing. Unpack {_TINY}.zip again.")
    return dict(re.findall(r"([\w-]+\.jpeg)\W+(n\d{8})\b", _text(path)))


def _wnids(text: str) -> list[str]:
    return re.findall(r"\bn\d{8}\b", text)


def _text(path: epath.Path) -> str:
    return (decoded(path.read_bytes()) or "").lower()
