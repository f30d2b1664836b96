"""Takes the splits of a run from a data set. They depend on `split_seed` and the sizes alone."""

import numpy as np

from calib_jax.data.dataset import Dataset, Examples
from calib_jax.errors import InputError

Size = int | float | None  # a count, a fraction of the part that it comes from, or all there is

_DEFAULT_HELD_OUT = 0.1


def split_dataset(
    dataset: Dataset,
    *,
    split_seed: int = 0,
    train_size: Size = None,
    validation_size: Size = None,
    calibration_size: Size = 0,
    test_size: Size = None,
) -> dict[str, Examples]:
    """The non-empty splits by name, each with the classes in proportion and in source order."""
    splits = {}
    pool = stratified_order(dataset.train.labels, split_seed)
    # Training comes last, so that its size never moves a held-out split.
    for name, own, size in (
        ("test", dataset.test, test_size),
        ("validation", dataset.validation, validation_size),
        ("calibration", None, calibration_size),
    ):
        if own is None:
            size = _DEFAULT_HELD_OUT if size is None else size
            count = _count(name, size, len(dataset.train), available=len(pool) - 1)
            splits[name], pool = dataset.train.take(np.sort(pool[:count])), pool[count:]
        else:
            count = _count(name, size, len(own), available=len(own))
            splits[name] = stratified_sample(own, count, split_seed)
    count = _count("train", train_size, len(pool), available=len(pool))
    splits["train"] = dataset.train.take(np.sort(pool[:count]))
    return {name: examples for name, examples in splits.items() if len(examples)}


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


def stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle in which every stretch has the classes in proportion."""
    # RandomState, because NumPy promises that its stream will never change.
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[shuffled] == label)
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    return shuffled[np.argsort(position, kind="stable")]
