"""Takes the splits of a run from a data set. They depend on the data and the `data` keys alone."""

from collections.abc import Mapping

import numpy as np

from calib_jax._utils.stratification import stratified_order
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.group_splits import GroupPool, copies_of_held_out, require_groups_within_parts
from calib_jax.errors import InputError

Size = int | float | None  # a count, a fraction of the part that it comes from, or all there is
Rows = dict[str, tuple[str, np.ndarray]]  # for each split, a part of the data set and rows of it

_DEFAULT_HELD_OUT = 0.1


def split_rows(
    dataset: Dataset,
    pixels: Mapping[str, np.ndarray],
    *,
    split_seed: int = 0,
    train_size: Size = None,
    validation_size: Size = None,
    calibration_size: Size = 0,
    test_size: Size = None,
) -> Rows:
    """The non-empty splits by name: each one's part of the data set, and its rows in that part.

    Each has the classes in proportion, and its rows in source order. No group is divided.

    Args:
      pixels: for each part, a hash of each example, which its copies share. Copies never
        straddle the splits that are drawn. If it is empty, every example is on its own.
    """
    require_groups_within_parts(dataset)
    splits, pool_type = {}, _Pool if dataset.train.groups is None else GroupPool
    pool = pool_type(dataset, pixels, split_seed)
    # Training comes last, so that its size never moves a held-out split.
    for name, own, size in (
        ("test", dataset.test, test_size),
        ("validation", dataset.validation, validation_size),
        ("calibration", None, calibration_size),
    ):
        if own is None:
            size = _DEFAULT_HELD_OUT if size is None else size
            count = _count(name, size, len(dataset.train), available=len(pool.rows) - 1)
            splits[name] = "train", pool.hold_out(name, count)
        else:
            count = _count(name, size, len(own), available=len(own))
            splits[name] = name, stratified_order(own.labels, split_seed)[:count]
    splits["train"] = "train", pool.rows
    return with_train_size(splits, train_size)


def split_rows_from_test(
    dataset: Dataset,
    pixels: Mapping[str, np.ndarray],
    *,
    split_seed: int = 0,
    train_size: Size = None,
    validation_size: Size = None,
    calibration_size: Size = 0,
    test_size: Size = None,
) -> Rows:
    """As `split_rows`, for a model that may have seen all of the training part.

    The test part gives what the training part would, but at most half of its rows to validation.
    """
    assert dataset.test is not None
    require_groups_within_parts(dataset)
    if validation_size and dataset.validation is None:
        validation_size = min(validation_size, len(dataset.test) // 2)
    pool_type = _Pool if dataset.test.groups is None else GroupPool
    alone = dataset.replace(train=dataset.test, validation=None, test=None)
    pool, splits = pool_type(alone, {"train": pixels["test"]} if pixels else {}, split_seed), {}
    for name, size in (("validation", validation_size), ("calibration", calibration_size)):
        if (own := dataset.parts.get(name)) is None:
            size = _DEFAULT_HELD_OUT if size is None else size
            count = _count(name, size, len(dataset.test), available=len(pool.rows) - 1)
            splits[name] = "test", pool.hold_out(name, count)
        else:
            count = _count(name, size, len(own), available=len(own))
            splits[name] = name, stratified_order(own.labels, split_seed)[:count]
    count = _count("test", test_size, len(pool.rows), available=len(pool.rows))
    train = stratified_order(dataset.train.labels, split_seed)
    splits = {"test": ("test", pool.rows[:count]), **splits, "train": ("train", train)}
    return with_train_size(splits, train_size)


def with_train_size(splits: Rows, size: Size) -> Rows:
    """Keeps the first rows of the training split, sorts each split, and drops the empty ones."""
    _, pool = splits["train"]
    splits = splits | {"train": ("train", pool[: _count("train", size, len(pool), len(pool))])}
    return {name: (part, np.sort(rows)) for name, (part, rows) in splits.items() if len(rows)}


class _Pool:
    """The rows of the training part that no split has taken, in the order that they are drawn."""

    def __init__(self, dataset: Dataset, pixels: Mapping[str, np.ndarray], seed: int):
        labels = dataset.train.labels
        own = pixels.get("train", np.arange(len(labels)))
        # A group of copies goes by its first row, so data without copies is drawn row by row.
        _, firsts, groups, sizes = np.unique(
            own, return_index=True, return_inverse=True, return_counts=True
        )
        leaders = np.sort(firsts)
        self._labels, self._leaders, self._sizes = labels, firsts[groups], sizes[groups]
        order = leaders[stratified_order(labels[leaders], seed, self._sizes[leaders])]
        places = np.empty(len(labels), int)
        places[order] = np.arange(len(order))
        self.rows = np.argsort(places[self._leaders], kind="stable")
        self._is_reserved = copies_of_held_out(dataset, pixels)

    def hold_out(self, name: str, count: int) -> np.ndarray:
        if self._sizes.max() == 1 and not self._is_reserved.any():
            is_taken = np.arange(len(self.rows)) < count
        else:
            is_taken = np.isin(self._leaders[self.rows], self._whole_groups(name, count))
        taken, self.rows = self.rows[is_taken], self.rows[~is_taken]
        return taken

    def _whole_groups(self, name: str, count: int) -> list[int]:
        """The first groups that fit in `count` rows. Training keeps one of every class."""
        leaders = self.rows[self._leaders[self.rows] == self.rows]
        num_left = np.bincount(self._labels[leaders])
        free = leaders[~self._is_reserved[leaders] & (num_left[self._labels[leaders]] > 1)]
        chosen, room = [], count
        for leader in free.tolist():
            if not room:
                break
            if self._sizes[leader] <= room and num_left[self._labels[leader]] > 1:
                chosen.append(leader)
                room -= self._sizes[leader]
                num_left[self._labels[leader]] -= 1
        if count and not len(free):
            raise InputError(
                f"No {name} split can be drawn without copies of its images in another split: the "
                f"{len(self.rows):,} images that are left hold only {len(leaders):,} different "
                "ones. Add other images or, if the copies are meant to count as independent, set "
                "data.keep_copies_together to False."
            )
        return chosen if chosen or not count else [free[self._sizes[free].argmin()]]


def stratified_sample(examples: Examples, count: int | None, seed: int = 0) -> Examples:
    """At most `count` examples, with the classes in proportion and in source order."""
    return examples.take(np.sort(stratified_order(examples.labels, seed)[:count]))


def _count(name: str, size: Size, total: int, available: int) -> int:
    if size is None:
        return available
    count = max(1, round(size * total)) if 0 < size < 1 else int(size)
    if count > available:
        raise InputError(
            f"data.{name}_size asks for {count:,} examples, but only {available:,} can be spared. "
            "Lower it, or give a fraction such as 0.1."
        )
    return count
