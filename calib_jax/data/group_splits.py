"""Draws held-out splits from whole groups, such as all the photos of one patient."""

import itertools
from collections.abc import Mapping

import numpy as np

from calib_jax._utils.stratification import stratified_order
from calib_jax._utils.text import listed
from calib_jax.data.dataset import Dataset
from calib_jax.errors import InputError

_NUM_SWEEPS = 3


class GroupError(InputError):
    """The groups are incomplete, or allow no split."""


def require_groups_within_parts(dataset: Dataset) -> None:
    groups = {part: set(x.groups) for part, x in dataset.parts.items() if x.groups is not None}
    for first, second in itertools.combinations(groups, 2):
        if shared := sorted(map(str, groups[first] & groups[second])):
            raise GroupError(
                f"{len(shared):,} groups have images in both your {first} and your {second} split, "
                f"which would flatter the results: {listed(shared, 5)}. Move each group into one "
                "split."
            )


def copies_of_held_out(dataset: Dataset, pixels: Mapping[str, np.ndarray]) -> np.ndarray:
    """Marks the training rows that copy the user's held-out images, and so can't be held out."""
    others = [hashes for part, hashes in pixels.items() if part != "train"]
    if not others:
        return np.zeros(len(dataset.train), bool)
    return np.isin(pixels["train"], np.concatenate(others))


class GroupPool:
    """The training part's rows that no split has taken. Groups that share an image are joined."""

    def __init__(self, dataset: Dataset, pixels: Mapping[str, np.ndarray], seed: int):
        from scipy import sparse

        assert dataset.train.groups is not None
        self._labels = labels = dataset.train.labels
        self.rows = stratified_order(labels, seed)
        self._units = joined(dataset.train.groups, pixels.get("train"))
        shape = self._units.max() + 1, len(dataset.class_names)
        self._counts = sparse.csr_array((np.ones(len(labels)), (self._units, labels)), shape)
        self._left = np.random.RandomState(seed).permutation(shape[0])
        self._reserved = self._units[copies_of_held_out(dataset, pixels)]

    def hold_out(self, name: str, count: int) -> np.ndarray:
        """Takes groups until each class is as near to its share of `count` as they allow."""
        chosen = self._choose(count) if count else []
        if count and not chosen:
            raise GroupError(
                f"There are too few groups for a {name} split. The data has "
                f"{self._counts.shape[0]:,}, and training must keep one of every class. Add "
                f"groups, give your own splits, or set data.{name}_size to 0."
            )
        is_taken = np.isin(self._units[self.rows], chosen)
        taken, self.rows = self.rows[is_taken], self.rows[~is_taken]
        self._left = self._left[~np.isin(self._left, chosen)]
        return taken

    def _choose(self, count: int) -> list[int]:
        target = np.maximum(self._counts.sum(axis=0) * count / len(self._labels), 1e-9)
        groups_left = (self._counts[self._left] > 0).sum(axis=0)
        taken, chosen = np.zeros(len(target)), set[int]()
        candidates = self._left[~np.isin(self._left, self._reserved)]

        def contents(unit: int) -> tuple[np.ndarray, np.ndarray]:
            span = slice(*self._counts.indptr[unit : unit + 2])
            return self._counts.indices[span], self._counts.data[span]

        def move(unit: int) -> None:
            """Into the split, or back out of it. Neither side loses a class's last group."""
            (classes, sizes), sign = contents(unit), -1 if unit in chosen else 1
            if np.all(groups_left[classes] > 1 if sign > 0 else taken[classes] > sizes):
                chosen.symmetric_difference_update([unit])
                taken[classes] += sign * sizes
                groups_left[classes] -= sign

        # A group that is taken for its rare class can overfill a common one, so sweeps repeat.
        for unit in candidates.tolist() * _NUM_SWEEPS:
            classes, sizes = contents(unit)
            change = -sizes if unit in chosen else sizes
            excess = taken[classes] - target[classes]
            if np.sum(change * (change + 2 * excess) / target[classes]) < 0:  # of chi-squared
                move(unit)
        # A class whose groups are all larger than its share still gets the smallest.
        by_size = np.argsort(self._counts.sum(axis=1)[candidates], kind="stable")
        for unit in candidates[by_size].tolist():
            if not taken[contents(unit)[0]].all():
                move(unit)
        return list(chosen)


def joined(groups: np.ndarray, pixels: np.ndarray | None) -> np.ndarray:
    """Numbers the rows from 0, alike wherever a chain of groups and identical images links them."""
    from scipy import sparse

    units = np.unique(groups.astype(str), return_inverse=True)[1]
    if pixels is None:
        return units
    _, first_rows, images = np.unique(pixels, return_index=True, return_inverse=True)
    size = units.max() + 1
    links = sparse.coo_array(
        (np.ones(len(units)), (units, units[first_rows[images]])), (size, size)
    )
    return sparse.csgraph.connected_components(links, directed=False)[1][units]
