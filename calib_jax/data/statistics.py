"""What models and methods need to know of a training split as a whole."""

from collections.abc import Collection

import numpy as np

from calib_jax.data.dataset import Examples
from calib_jax.errors import InputError
from calib_jax.types import DataInfo


def channel_moments(examples: Examples) -> tuple[list[float], list[float]]:
    """The mean and deviation along the last axis, on the scale that the model sees."""
    count, total, squares = 0, np.zeros(1), np.zeros(1)
    for chunk in np.array_split(examples.inputs, -(-examples.inputs.size // 2**22)):
        values = chunk.reshape(-1, chunk.shape[-1]).T.astype(np.float64, order="C")
        count, total = count + values.shape[1], total + values.sum(axis=1)
        squares = squares + np.einsum("cn,cn->c", values, values)
    mean = total / count
    std = np.sqrt(np.maximum(squares / count - mean**2, 0)) / _scale(examples)
    return (mean / _scale(examples)).tolist(), np.where(std > 1e-6, std, 1).tolist()


def data_info(examples: Examples, num_classes: int, needs: Collection[str]) -> DataInfo:
    info = DataInfo(num_classes=num_classes, input_shape=examples.inputs.shape[1:])
    if "unit_range" in needs:
        require_unit_range(examples, "This method")
    if "mean_image" in needs:
        mean = examples.inputs.mean(axis=0, dtype=np.float64) / _scale(examples)
        info = info.replace(mean_image=mean.astype(np.float32))
    if "mean_label" in needs:
        shares = np.bincount(examples.labels, minlength=num_classes) / len(examples)
        info = info.replace(mean_label=shares.astype(np.float32))
    return info


def require_unit_range(examples: Examples, user: str) -> None:
    low, high = examples.inputs.min(), examples.inputs.max()
    if low < 0 or high > _scale(examples):
        raise InputError(
            f"{user} needs inputs in [0, 1], but these run from {low:.3g} to {high:.3g}. Pass "
            "uint8 pixels or scale them; our networks do their own normalisation."
        )


def _scale(examples: Examples) -> int:
    return 255 if examples.inputs.dtype == np.uint8 else 1
