"""Warns about a run's splits: missing or scarce classes, duplicate images, and lost contrast."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.data import intensities
from calib_jax.data.run_splits import RunSplits
from calib_jax.data.stored import StoredImages

_FEW_TO_CALIBRATE = 10


def missing_classes(counts: Mapping[str, list[int]], names: Sequence[str]) -> Iterator[str]:
    """`counts` holds the number of examples of each class, by split."""
    for split, sizes in counts.items():
        if missing := [name for name, size in zip(names, sizes, strict=True) if not size]:
            yield f"The {split} split has {sum(sizes):,} examples, and none of {listed(missing)}."


def scarce_classes(counts: Mapping[str, list[int]], names: Sequence[str]) -> Iterator[str]:
    split = "calibration" if "calibration" in counts else "validation"
    pairs = zip(names, counts.get(split, ()), strict=False)
    if scarce := [name for name, count in pairs if 0 < count < _FEW_TO_CALIBRATE]:
        yield (
            f"The {split} split has under {_FEW_TO_CALIBRATE} examples of {listed(scarce)}, "
            f"which is too few to calibrate a class's probability. Raise data.{split}_size, or "
            "add examples."
        )


def duplicates(splits: RunSplits) -> Iterator[str]:
    """Identical images inflate the results if they occur in two splits."""
    names = sorted(splits.examples, key=lambda name: name != "train")
    pixels = {name: splits.survey(name)["pixels"] for name in names}
    for first, second in itertools.combinations(names, 2):
        if (is_shared := np.isin(pixels[second], pixels[first])).any():
            row = int(is_shared.argmax())
            twin = int(np.argmax(pixels[first] == pixels[second][row]))
            yield (
                f"{is_shared.sum():,} of the {len(is_shared):,} {second} images are identical to "
                f"a {first} image, which flatters the {second} results. For example, "
                f"{_name(splits, second, row)} is a copy of {_name(splits, first, twin)}."
            )
    digests = np.concatenate(list(pixels.values()))
    labels = np.concatenate([splits.examples[name].labels for name in names])
    distinct, first_rows, groups = np.unique(digests, return_index=True, return_inverse=True)
    if repeats := len(digests) - len(distinct):
        together = " Copies stay together in the splits that are drawn here."
        yield (
            f"{repeats:,} of the {len(digests):,} images are copies of others, and each counts as "
            f"an example of its own.{together if splits.source.keeps_copies_together else ''}"
        )
    if conflicts := len(np.unique(groups[labels != labels[first_rows][groups]])):
        yield f"{conflicts:,} images have identical copies with another label."


def lost_contrast(splits: RunSplits, window: intensities.Range | None) -> Iterator[str]:
    if not window and isinstance(splits.examples["train"].inputs, np.ndarray):
        return  # these reach the network unscaled
    extents = {name: splits.survey(name)["extent"] for name in splits.examples}
    for name, extent in extents.items():
        deep = extent[intensities.is_deep(extent)]
        count = intensities.loses_contrast(deep, window).sum()
        if 2 * count > len(deep):
            yield (
                f"{count:,} of the {len(extent):,} {name} images keep fewer than "
                f"{intensities.FEW_LEVELS} grey levels under {intensities.describe(window)}. "
                "A new run can choose another with `config.data.intensity_range=LOW,HIGH`."
            )
    is_deep = intensities.is_deep(np.concatenate(list(extents.values())))
    if window and not is_deep.all():
        yield (
            f"{np.sum(~is_deep):,} of the {len(is_deep):,} images have 8 bits, so "
            f"{intensities.describe(window)} doesn't apply to them."
        )


def _name(splits: RunSplits, split: str, row: int) -> str:
    examples = splits.examples[split]
    if isinstance(examples.inputs, StoredImages):
        return examples.inputs.name(row)
    return f"the {split} image with the id {examples.ids[row]}"
