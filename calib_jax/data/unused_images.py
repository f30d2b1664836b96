"""Finds the training images that a run leaves out, and joins them to its test split."""

import dataclasses

import numpy as np

from calib_jax.data import group_splits
from calib_jax.data.dataset import Examples
from calib_jax.data.history import Identities
from calib_jax.data.preprocessing import Source
from calib_jax.data.splits import Rows
from calib_jax.data.stored import Files, StoredImages


def unused_rows(train: Examples, rows: Rows) -> np.ndarray:
    """The rows of the data's training part that are in no split."""
    used = [drawn for part, drawn in rows.values() if part == "train"]
    return np.setdiff1d(np.arange(len(train)), np.concatenate(used))


def related_to_fitted(
    train: Examples, rows: Rows, identities: dict[str, Identities] | None
) -> np.ndarray:
    """Marks the training part's rows that share a group or an image with a split other than test.

    Without `identities`, identical images count as independent.
    """
    is_fitted, pixels = np.zeros(len(train), bool), None
    for name, (part, drawn) in rows.items():
        if name != "test" and part == "train":
            is_fitted[drawn] = True
        if name != "test" and identities:
            pixels = identities["train"].images[:, 1]
            is_fitted |= np.isin(pixels, identities[part].images[drawn, 1])
    groups = np.arange(len(train)) if train.groups is None else train.groups
    units = group_splits.joined(groups, pixels)
    return np.isin(units, units[is_fitted])


def appended(test: Examples, unused: Examples) -> Examples:
    """If the two number their rows separately, the unused ones' IDs go on after the test part's."""
    offset = test.ids.max() + 1 if np.isin(unused.ids, test.ids).any() else 0
    unused = unused.replace(ids=unused.ids + offset)
    groups = None
    if test.groups is not None or unused.groups is not None:
        groups = np.concatenate([_group_names(test), _group_names(unused)])
    first, second = test.columns or {}, unused.columns or {}
    columns = {x: np.concatenate([first[x], second[x]]) for x in first if x in second}
    return Examples(
        inputs=_concatenated(test.inputs, unused.inputs),
        labels=np.concatenate([test.labels, unused.labels]),
        ids=np.concatenate([test.ids, unused.ids]),
        groups=groups,
        columns=columns or None,
    )


def _group_names(examples: Examples) -> np.ndarray:
    """An image of a part that has no groups is a group of its own."""
    if examples.groups is None:
        return np.array([f"image {number}" for number in examples.ids.tolist()], object)
    return examples.groups.astype(object)


def _concatenated(*parts: np.ndarray | StoredImages) -> np.ndarray | StoredImages:
    arrays = [x for x in parts if isinstance(x, np.ndarray)]
    if len(arrays) == len(parts) and len({x.shape[1:] for x in arrays}) == 1:
        return np.concatenate(arrays)
    first, second = (
        StoredImages.in_memory(x, name) if isinstance(x, np.ndarray) else x
        for x, name in zip(parts, ("test", "train"), strict=True)
    )
    if isinstance(first.store, Files) and isinstance(second.store, Files):
        return StoredImages.in_files(first.names() + second.names())
    return StoredImages(_TwoStores(first, second), np.arange(len(first) + len(second)))


@dataclasses.dataclass(frozen=True)
class _TwoStores:
    first: StoredImages
    second: StoredImages

    def read(self, row: int) -> Source:
        images, index = self._locate(row)
        return images.source(index)[0]

    def name(self, row: int) -> str:
        images, index = self._locate(row)
        return images.name(index)

    def _locate(self, row: int) -> tuple[StoredImages, int]:
        return (self.first, row) if row < len(self.first) else (self.second, row - len(self.first))
