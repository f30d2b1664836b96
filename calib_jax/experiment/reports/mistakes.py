"""The part of a run's page that shows what it gets wrong."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from calib_jax._utils.pages import new_figure
from calib_jax._utils.text import printable
from calib_jax.data import Examples, input_shapes
from calib_jax.images.pixels import to_pixels
from calib_jax.predictions.record import Predictions

_NUM_MISTAKES, _THUMBNAIL_SIDE = 24, 128
_MAX_CLASSES, _MAX_NAME_LENGTH = 20, 18


class Mistake(NamedTuple):
    """`image` is a data URI, or "" if the inputs aren't images."""

    image: str
    label: str
    predicted: str
    confidence: float
    source: str


def most_confident(
    predictions: Predictions, examples: Examples, files: Sequence[str]
) -> list[Mistake]:
    predicted, names = predictions.predicted, predictions.class_names
    confidence = predictions.sample.top.confidence
    wrong = np.flatnonzero(predicted != predictions.labels)
    wrong = wrong[np.argsort(-confidence[wrong], kind="stable")[:_NUM_MISTAKES]]
    if not len(wrong):
        return []
    chosen = examples.take(wrong)
    images = to_pixels(chosen.decoded().inputs) if input_shapes.is_pixels(chosen) else None
    return [
        Mistake(
            image="" if images is None else _thumbnail(images[index]),
            label=names[predictions.labels[row]],
            predicted=names[predicted[row]],
            confidence=float(confidence[row]),
            source=f"id {chosen.ids[index]}, {files[row]}" if files else f"id {chosen.ids[index]}",
        )
        for index, row in enumerate(wrong.tolist())
    ]


def confusion_figure(predictions: Predictions) -> tuple[str, Figure]:
    """Of many classes, it shows those that take part in the most mistakes."""
    labels, predicted, size = (
        predictions.labels,
        predictions.predicted,
        len(predictions.class_names),
    )
    is_wrong = predicted != labels
    errors = np.bincount(np.append(labels[is_wrong], predicted[is_wrong]), minlength=size)
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MAX_CLASSES])
    counts = np.array([np.bincount(predicted[labels == k], minlength=size)[shown] for k in shown])
    shares = counts / np.maximum(np.bincount(labels, minlength=size)[shown, None], 1)
    side = max(4.6, 1.6 + 0.33 * len(shown))
    figure, (ax,) = new_figure(1, width=side, height=side - 0.3)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        count = f"{counts[row, column]:,}"
        ax.text(column, row, count, ha="center", va="center", c=colour, size="small")
    names = [_shortened(predictions.class_names[k]) for k in shown]
    ax.set_xticks(range(len(shown)), names, rotation=45, ha="right")
    ax.set_yticks(range(len(shown)), names)
    ax.set(xlabel="Predicted class", ylabel="True class")
    title = f"Confusion matrix on the {predictions.name} set"
    if size > len(shown):
        title += f", for the {len(shown)} of {size:,} classes with the most mistakes"
    return title, figure


def _thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels if pixels.shape[-1] == 3 else pixels[..., 0])
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 3]}..."
