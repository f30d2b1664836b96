"""Images in a folder for each class, with or without folders for the splits."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from calib_jax._utils.text import listed
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.image_listing import (
    SkippedFiles,
    entries,
    has_image_suffix,
    image_files,
    reporting,
)
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError

Classes = dict[str, list[str]]  # each class's image files

PART_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PADDING_WORDS = re.compile(r"[\W_]|(?:data)?set|data|images?|imgs?|split")  # as in training_set


def read_folder(root: epath.Path, group_by_folder: bool = False) -> Dataset:
    folders = part_folders(root)
    others = [path for path in subfolders(root) if path not in folders.values()]
    if folders and "train" not in folders:
        raise InputError(
            f"{root} has folders for {' and '.join(folders)}, but none for train. Move the "
            "training classes' folders into train/, or rename a class that has a split's name."
        )
    train_is_a_class = others and len(folders) == 1 and not subfolders(folders["train"])
    if not folders or train_is_a_class:
        _require_classes_not_splits(root, others)
        folders = {"train": root}
    with reporting() as skipped:
        if root not in folders.values():
            _count_loose_files(root, skipped, "images of no split")
            for path in others:
                count = len(image_files(path, skipped))
                skipped.add(f"images in {path.name!r}, which is no split", count)
        parts = {part: read_classes(path, skipped) for part, path in folders.items()}
        dataset = from_classes(root.name, parts, folders).replace(passed_over=dict(skipped.counts))
    return _grouped_by_folder(dataset, folders) if group_by_folder else dataset


def _grouped_by_folder(dataset: Dataset, folders: Mapping[str, epath.Path]) -> Dataset:
    """An image's group is the folder just inside its class's, by name. A loose image is alone."""
    parts: dict[str, Any] = {}
    has_folders = False
    for part, examples in dataset.parts.items():
        assert isinstance(examples.inputs, StoredImages)
        steps = [x.removeprefix(f"{folders[part]}/").split("/") for x in examples.inputs.names()]
        groups = [x[1] if len(x) > 2 else "/".join([part, *x]) for x in steps]
        has_folders |= any(len(x) > 2 for x in steps)
        parts[part] = examples.replace(groups=np.array(groups, object))
    if not has_folders:
        raise InputError(
            f"data.group_by_folder needs a folder for each group inside each class's, as in "
            f"CLASS/GROUP/photo.jpg, but {folders['train']} has none."
        )
    return dataset.replace(**parts)


def _require_classes_not_splits(root: epath.Path, candidates: list[epath.Path]) -> None:
    inner = [frozenset(path.name for path in subfolders(folder)) for folder in candidates]
    words = {word for path in candidates for word in re.split(r"[\W_]+", path.name.lower())}
    is_repeated = any(len(names) > 1 and inner.count(names) > 1 for names in inner)
    if is_repeated and "train" in map(PART_BY_NAME.get, words):
        raise InputError(
            f"The folders in {root} look like splits, each with a folder for each class: "
            f"{listed([path.name for path in candidates])}. Name them train, val and test."
        )


def part_of(folder_name: str) -> str | None:
    return PART_BY_NAME.get(_PADDING_WORDS.sub("", folder_name.lower()))


def part_folders(root: epath.Path) -> dict[str, epath.Path]:
    folders: dict[str, epath.Path] = {}
    for path in subfolders(root):
        part = part_of(path.name)
        if part and folders.setdefault(part, path) != path:
            raise InputError(f"{folders[part]} and {path} are both {part} data. Keep one.")
    return folders


def from_classes(
    name: str, parts: Mapping[str, Classes], places: Mapping[str, epath.Path]
) -> Dataset:
    """Classes are numbered in sorted order, and every part must have them all."""
    class_names = sorted(set().union(*parts.values()))
    if len(parts["train"]) < 2:
        raise InputError(
            f"A classifier needs at least two classes, and {places['train']} has folders for "
            f"{listed(list(parts['train'])) or 'none'}. Put each class's images in a folder."
        )
    for part in sorted(parts, key=lambda part: part != "train"):
        if missing := [label for label in class_names if not parts[part].get(label)]:
            raise InputError(
                f"The {part} split, {places[part]}, has no images of {listed(missing)}. Every "
                "split needs a folder of images for every class, spelled the same."
            )
    examples: dict[str, Any] = {
        part: labelled(classes, class_names) for part, classes in parts.items()
    }
    return Dataset(name=name, class_names=tuple(class_names), **examples)


def labelled(classes: Classes, class_names: Sequence[str]) -> Examples:
    files = [classes.get(name, []) for name in class_names]
    labels = np.repeat(range(len(files)), [len(paths) for paths in files])
    return Examples.numbered(StoredImages.in_files([p for paths in files for p in paths]), labels)


def read_classes(folder: epath.Path, skipped: SkippedFiles) -> Classes:
    classes: Classes = {}
    for path in subfolders(folder):
        # macOS stores accents apart from their letters.
        name = unicodedata.normalize("NFC", path.name)
        classes.setdefault(name, []).extend(image_files(path, skipped))
    if _count_loose_files(folder, skipped, "images of no class") and not classes:
        raise InputError(
            f"The images in {folder} have no class. Put them in a folder for each class, or move "
            "the folder away."
        )
    return classes


def subfolders(folder: epath.Path) -> list[epath.Path]:
    return [path for path in entries(folder, SkippedFiles()) if path.is_dir()]


def _count_loose_files(folder: epath.Path, skipped: SkippedFiles, kind: str) -> int:
    """Those that lie beside the subfolders. Returns how many are images."""
    files = [path for path in entries(folder, skipped) if not path.is_dir()]
    for path in files:
        if has_image_suffix(path.name):
            skipped.add(f"{kind} in {folder}")
        else:
            skipped.add_file(path)
    return sum(has_image_suffix(path.name) for path in files)
