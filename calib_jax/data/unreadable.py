"""Finds the image files that can't be decoded, to skip them or to fail before training."""

import numpy as np

from calib_jax._jax import multihost
from calib_jax.config.sections import DataConfig
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.run_data import RunData
from calib_jax.data.stored import StoredImages, in_threads
from calib_jax.errors import InputError, UnreadableImageError
from calib_jax.runs.data_record import DataRecord


def readable_dataset(
    dataset: Dataset,
    config: DataConfig,
    stored: DataRecord | None,
    root: str | None,
    pillow_only: bool,
) -> tuple[Dataset, dict[str, str]]:
    """Returns the data set without the files that the run skips, and the error of each of those."""
    parts, errors = {}, {}
    for name, part in dataset.parts.items():
        # A file that a run skipped stays out of it, even if it can be read now.
        if stored and stored.skipped and isinstance(part.inputs, StoredImages):
            skipped = {x.removeprefix(stored.data_dir or "") for x in stored.skipped}
            is_kept = [x.removeprefix(root or "") not in skipped for x in part.inputs.names()]
            part = part.take(np.flatnonzero(is_kept))
        parts[name], errors[name] = skip_if_asked(part, config, pillow_only)
    if not len(parts["train"]):
        example = next(iter(errors["train"].values()), "")
        raise InputError(f"None of the images can be read. {example}".strip())
    new_errors = {name: error for part in errors.values() for name, error in part.items()}
    return dataset.replace(**parts), (stored.skipped if stored else {}) | new_errors


def skip_if_asked(
    examples: Examples, config: DataConfig, pillow_only: bool
) -> tuple[Examples, dict[str, str]]:
    if not config.skip_unreadable:
        return examples, {}
    examples, errors = without_unreadable(examples, config.max_image_pixels, pillow_only)
    if errors:
        multihost.warn([f"Skipping {len(errors):,} unreadable files:", *[*errors.values()][:10]])
    return examples, errors


def require_readable_held_out(data: RunData) -> None:
    """Streamed splits that are first read after the last epoch are tried before the first."""
    pillow_only = bool(data.preprocessing and data.preprocessing.pillow_only)
    for name in sorted({"calibration", "test"} & data.splits.keys()):
        _, errors = without_unreadable(data.splits[name], data.config.max_image_pixels, pillow_only)
        if errors:
            raise UnreadableImageError(next(iter(errors.values())))


def without_unreadable(
    examples: Examples, max_pixels: int, pillow_only: bool
) -> tuple[Examples, dict[str, str]]:
    """Returns the examples whose images decode, and what is wrong with each other one, by name."""
    images = examples.inputs
    if isinstance(images, np.ndarray):
        return examples, {}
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
    by_name = {images.name(row): error for row, error in enumerate(errors) if error}
    return examples.take(np.flatnonzero([not x for x in errors])), by_name
