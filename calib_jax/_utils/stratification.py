"""Shuffles examples so that any part of them has the classes in proportion."""

import numpy as np


def stratified_order(labels: np.ndarray, seed: int, sizes: np.ndarray | None = None) -> np.ndarray:
    """Returns a permutation in which every contiguous slice has the classes in proportion.

    An entry may stand for several examples, as many as its `sizes` says.
    """
    # RandomState, because NumPy promises that its stream will never change.
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[shuffled] == label)
        weights = np.ones(len(members)) if sizes is None else sizes[shuffled[members]]
        position[members] = (np.cumsum(weights) - weights / 2) / weights.sum()
    return shuffled[np.argsort(position, kind="stable")]
