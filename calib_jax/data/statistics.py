"""Statistics of the training split that models and methods need."""

from collections.abc import Collection

import numpy as np

from calib_jax.data.dataset import Examples
from calib_jax.errors import InputError
from calib_jax.types import DataInfo

_CHUNK_BYTES = 2**22


def channel_moments(examples: Examples) -> tuple[list[float], list[float]]:
    """The mean and deviation along the last axis, on the scale that the model sees."""
    count, total, squares = 0, np.zeros(1), np.zeros(1)
    for chunk in examples.chunks(_CHUNK_BYTES):
        values = np.reshape(chunk.inputs, (-1, chunk.inputs.shape[-1])).T.astype(
            np.float64, order="C"
        )
        count, total = count + values.shape[1], total + values.sum(axis=1)
        squares = squares + np.einsum("cn,cn->c", values, values)
    mean = total / count
    std = np.sqrt(np.maximum(squares / count - mean**2, 0)) / _scale(examples)
    return (mean / _scale(examples)).tolist(), np.where(std > 1e-6, std, 1).tolist()


def data_info(examples: Examples, num_classes: int, needs: Collection[str]) -> DataInfo:
    counts = np.bincount(examples.labels, minlength=num_classes)
    info = DataInfo(
        num_classes=num_classes,
        input_shape=examples.inputs.shape[1:],
        num_examples=len(examples),
        class_counts=counts.astype(np.int32),
    )
    if "unit_range" in needs:
        require_unit_range(examples, "This method")
    if "mean_image" in needs:
        chunks = examples.chunks(_CHUNK_BYTES)
        total = sum(np.sum(chunk.inputs, axis=0, dtype=np.float64) for chunk in chunks)
        info = info.replace(mean_image=np.float32(total / len(examples) / _scale(examples)))
    if "mean_label" in needs:
        info = info.replace(mean_label=(counts / len(examples)).astype(np.float32))
    return info


def in_unit_range(examples: Examples) -> bool:
    """Whether the model sees only values in [0, 1]."""
    inputs = examples.inputs
    return inputs.dtype == np.uint8 or bool(np.min(inputs) >= 0 and np.max(inputs) <= 1)


def require_unit_range(examples: Examples, user: str) -> None:
    if not in_unit_range(examples):
        low, high = np.min(examples.inputs), np.max(examples.inputs)
        raise InputError(
            f"{user} needs inputs in [0, 1], but these run from {low:.3g} to {high:.3g}. Pass "
            "uint8 pixels, or have them scaled with data.intensity_range; our networks do their "
            "own normalisation."
        )


def _scale(examples: Examples) -> int:
    return 255 if examples.inputs.dtype == np.uint8 else 1
