"""Reports duplicate images, which inflate the results if they occur in two splits."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from calib_jax.data.dataset import Examples
from calib_jax.data.stored import StoredImages


def describe_copies(
    splits: Mapping[str, Examples], pixels: Mapping[str, np.ndarray], were_kept_together: bool
) -> Iterator[str]:
    """Yields warnings about duplicates. `pixels` holds a hash of each image, by split."""
    names = sorted(splits, key=lambda name: name != "train")
    for first, second in itertools.combinations(names, 2):
        if (is_shared := np.isin(pixels[second], pixels[first])).any():
            row = int(is_shared.argmax())
            twin = int(np.argmax(pixels[first] == pixels[second][row]))
            yield (
                f"{is_shared.sum():,} of the {len(is_shared):,} {second} images are identical to "
                f"a {first} image, which flatters the {second} results. For example, "
                f"{_name(splits, second, row)} is a copy of {_name(splits, first, twin)}."
            )
    digests = np.concatenate([pixels[name] for name in names])
    labels = np.concatenate([splits[name].labels for name in names])
    distinct, first_rows, groups = np.unique(digests, return_index=True, return_inverse=True)
    if repeats := len(digests) - len(distinct):
        together = (
            " Copies stay together in the splits that are drawn here." if were_kept_together else ""
        )
        yield (
            f"{repeats:,} of the {len(digests):,} images are copies of others, and each counts as "
            f"an example of its own.{together}"
        )
    if conflicts := len(np.unique(groups[labels != labels[first_rows][groups]])):
        yield f"{conflicts:,} images have identical copies with another label."


def _name(splits: Mapping[str, Examples], split: str, row: int) -> str:
    images = splits[split].inputs
    if isinstance(images, StoredImages):
        return images.name(row)
    return f"the {split} image with the id {splits[split].ids[row]}"
