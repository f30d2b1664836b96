"""Finds the image files that can't be decoded, to skip them or to fail before training."""

import re

import numpy as np

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax.config.sections import DataConfig
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.run_data import RunData
from calib_jax.data.stored import StoredImages, in_threads
from calib_jax.errors import InputError, UnreadableImageError


def readable_dataset(
    dataset: Dataset, config: DataConfig, stored: Json, root: str | None, pillow_only: bool
) -> tuple[Dataset, list[str]]:
    """Returns the data set without the files that the run skips, and the error of each of those."""
    parts, errors = {}, {}
    for name, part in dataset.parts.items():
        part = _without_skipped_before(part, stored, root)
        parts[name], errors[name] = skip_if_asked(part, config, pillow_only)
    if not len(parts["train"]):
        raise InputError(" ".join(["None of the images can be read.", *errors["train"][:1]]))
    new_errors = [error for part in errors.values() for error in part]
    return dataset.replace(**parts), [*stored.get("skipped", ()), *new_errors]


def skip_if_asked(
    examples: Examples, config: DataConfig, pillow_only: bool
) -> tuple[Examples, list[str]]:
    if not config.skip_unreadable:
        return examples, []
    examples, errors = without_unreadable(examples, config.max_image_pixels, pillow_only)
    if errors:
        multihost.warn([f"Skipping {len(errors):,} unreadable files:", *errors[:10]])
    return examples, errors


def require_readable_held_out(data: RunData) -> None:
    """Streamed splits that are first read after the last epoch are tried before the first."""
    pillow_only = bool(data.preprocessing and data.preprocessing.pillow_only)
    for name in sorted({"calibration", "test"} & data.splits.keys()):
        _, errors = without_unreadable(data.splits[name], data.config.max_image_pixels, pillow_only)
        if errors:
            raise UnreadableImageError(errors[0])


def without_unreadable(
    examples: Examples, max_pixels: int, pillow_only: bool
) -> tuple[Examples, list[str]]:
    """Returns the examples whose images decode, and what is wrong with each of the others."""
    images = examples.inputs
    if isinstance(images, np.ndarray):
        return examples, []
    probe = Preprocessing(
        height=1, width=1, channels=1, max_pixels=max_pixels, pillow_only=pillow_only
    )

    def error_of(index: int) -> str:
        try:
            probe.central(*images.source(index))
        except UnreadableImageError as error:
            return str(error)
        return ""

    errors = list(in_threads(error_of, range(len(images))))
    return examples.take(np.flatnonzero([not x for x in errors])), [x for x in errors if x]


def _without_skipped_before(examples: Examples, stored: Json, root: str | None) -> Examples:
    """A file that a run skipped stays out of it, even if it can be read now."""
    images, errors = examples.inputs, stored.get("skipped")
    if not (errors and isinstance(images, StoredImages)):
        return examples
    old, new = stored["data_dir"] or "", root or ""
    skipped = {re.split(" can't be read| is too large", x)[0].removeprefix(old) for x in errors}
    is_kept = [name.removeprefix(new) not in skipped for name in images.names()]
    return examples.take(np.flatnonzero(is_kept))
