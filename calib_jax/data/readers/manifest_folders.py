"""The groups that `data.group_by_folder` takes from the paths in a manifest."""

import collections
from collections.abc import Sequence

import numpy as np

from calib_jax.data.dataset import Dataset
from calib_jax.data.readers.folders import part_of
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.predictions.tables.spellings import name_key

# A run's `grouping` has this key unless it takes cat/p1 and dog/p1 for different groups.
JOINS_CLASS_FOLDERS = "joins_class_folders"


def groups_of(
    paths: Sequence[str], labels: np.ndarray, manifest: str, warnings: list[str]
) -> np.ndarray:
    """Each file's folder, without the levels that only name a class or a split.

    So `cat/p1` and `dog/p1` are one group. As in an image folder, a group includes its subfolders
    if it is inside a class's folder, and an image that is in no group's folder is alone.
    """
    folders = [_folder(path, manifest).split("/") for path in paths]
    is_shared = [len(set(names)) == 1 for names in zip(*folders, strict=False)]
    num_shared = [*is_shared, False].index(False)
    left_out, depth = set(), max(map(len, folders))
    for level in range(num_shared, depth):
        rows = [row for row, steps in enumerate(folders) if level < len(steps)]
        names = [folders[row][level] for row in rows]
        if all(map(part_of, set(names))):
            left_out.add(level)
        elif 2 * len(rows) > len(paths) and _are_classes(names, labels[rows]):
            left_out.add(level)
            depth = level + 2
            break
    kept = [[x for i, x in enumerate(steps[:depth]) if i not in left_out] for steps in folders]
    if all(len(steps) == num_shared for steps in kept):
        raise InputError(
            "data.group_by_folder needs a folder for each group, as in CLASS/GROUP/photo.jpg, but "
            f"the paths in {manifest} have none."
        )
    warnings += _repeated_names({"/".join(steps) for steps in kept})
    groups = ["/".join(x) if len(x) > num_shared else y for x, y in zip(kept, paths, strict=True)]
    return np.array(groups, object)


def grouped_by_whole_folder(dataset: Dataset, manifest: str) -> tuple[Dataset, list[str]]:
    """For a stored run whose groups include the classes' folders, which keeps its own splits."""
    parts, pairs = {}, set[tuple[str, str]]()
    for name, examples in dataset.parts.items():
        assert isinstance(examples.inputs, StoredImages)
        folders = [_folder(path, manifest) for path in examples.inputs.names()]
        parts[name] = examples.replace(groups=np.array(folders, object))
        pairs.update(zip(folders, examples.groups, strict=True))  # type: ignore[arg-type]
    warning = (
        "This run takes folders such as cat/p1 and dog/p1 for different groups, so one group may "
        "be in several splits, which flatters the results. A new run keeps them together."
    )
    is_divided = len(pairs) > len({group for _, group in pairs})
    return dataset.replace(**parts), [warning] if is_divided else []


def _folder(path: str, manifest: str) -> str:
    return path.rpartition("/")[0].removeprefix(f"{manifest.rpartition('/')[0]}/")


def _are_classes(names: Sequence[str], labels: np.ndarray) -> bool:
    """Whether each folder stands for a class of its own, even if some labels were corrected."""
    counts = collections.defaultdict[str, collections.Counter](collections.Counter)
    for name, label in zip(names, labels.tolist(), strict=True):
        counts[name_key(name)][label] += 1
    usual = dict(each.most_common(1)[0] for each in counts.values())
    return len(usual) == len(counts) > 1 and 2 * sum(usual.values()) > len(names)


def _repeated_names(groups: set[str]) -> list[str]:
    """`north/p1` and `south/p1` may be one person or two, and only the user knows."""
    first_by_name: dict[str, str] = {}
    for group in sorted(groups):
        first = first_by_name.setdefault(name_key(group.rpartition("/")[2]), group)
        if name_key(first.rpartition("/")[0]) != name_key(group.rpartition("/")[0]):
            return [
                f"Folders such as {first!r} and {group!r} have the same name, and are different "
                "groups. If they are one, give the manifest a column of groups in place of "
                "data.group_by_folder."
            ]
    return []
