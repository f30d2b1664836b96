"""Runs an ONNX file as a function from images to logits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError

_INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


def as_function(path: str, input_shape: list[int]) -> Callable[[np.ndarray], np.ndarray]:
    """The file's input decides the order of the axes, the type, and any fixed batch size."""
    session = _session(path)
    inputs, outputs = session.get_inputs(), [x.name for x in session.get_outputs()]
    if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES:
        found = listed([f"{x.name} of {x.type}" for x in inputs])
        raise InputError(f"{path} must take one input, of floats or uint8, but it takes {found}.")
    if len(outputs) > 1 and "logits" not in outputs:
        raise InputError(f"{path} has the outputs {listed(outputs)}. Name one of them 'logits'.")
    output, dtype = "logits" if "logits" in outputs else outputs[0], _INPUT_TYPES[inputs[0].type]
    sizes = [x if isinstance(x, int) and x > 0 else None for x in inputs[0].shape]
    axes = _axes(path, sizes, input_shape)

    def logits(images: np.ndarray) -> np.ndarray:
        images = np.rint(255 * images.clip(0, 1)) if dtype is np.uint8 else images
        images, size, parts = images.transpose(axes).astype(dtype), sizes[0] or len(images), []
        for start in range(0, len(images), size):
            chunk = images[start : start + size]
            padded = np.resize(chunk, (size, *chunk.shape[1:]))
            parts.append(session.run([output], {inputs[0].name: padded})[0][: len(chunk)])
        return np.concatenate(parts)

    return logits


def files_of(path: str) -> list[str]:
    """The file, and the one beside it in which PyTorch's exporter puts the weights."""
    return [path, f"{path}.data"]


def _session(path: str) -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise InputError(
            "An ONNX file needs onnxruntime. Install the onnx extra, or run `pip install "
            "onnxruntime`."
        ) from error
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    usable = onnxruntime.get_available_providers()
    providers = [x for x in ("CUDAExecutionProvider", "CPUExecutionProvider") if x in usable]
    try:
        return onnxruntime.InferenceSession(path, providers=providers)
    except Exception as error:  # its errors share no class
        raise InputError(f"{path} can't be opened as an ONNX model: {error}") from error


def _axes(path: str, sizes: list[int | None], input_shape: list[int]) -> tuple[int, ...]:
    """The order in which the file takes the axes of our batch."""
    ours = tuple(range(len(input_shape) + 1))
    fitting = [
        axes
        for axes in ([ours, (0, 3, 1, 2)] if len(input_shape) == 3 else [ours])
        if len(sizes) == len(axes)
        and all(x in (None, input_shape[i - 1]) for x, i in zip(sizes[1:], axes[1:], strict=True))
    ]
    if len(fitting) == 1:
        return fitting[0]
    theirs = f"{path} takes [{', '.join(str(x or 'any') for x in sizes)}]"
    if fitting:
        raise InputError(
            f"{theirs}, which doesn't show whether the channels come first or last. Export it with "
            "a fixed image size, or call it from a function."
        )
    raise InputError(
        f"{theirs}, but the data's inputs are {' x '.join(map(str, input_shape))}. Set "
        "`config.data.image_size=N` or `config.data.channels=N` to the model's."
    )
