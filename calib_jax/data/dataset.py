"""A data set, before any split is taken from it."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from calib_jax._utils.records import Record
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError

PARTS = ("train", "validation", "test")
SAMPLE_SIZE = 1024
MAX_UNNAMED_CLASSES = 100_000  # a larger label is more likely an ID or a missing-value marker


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples(Record):
    """N labelled examples, such as one split of a data set.

    Attributes:
      inputs: `[N, ...]`. They are uint8 pixels, floats that reach the model unchanged, or images
        that are still in their files.
      labels: `[N]` integer classes.
      ids: `[N]`, each example's row in the data that it was read from.
      groups: optional `[N]` names, such as patients. A run never divides a group between splits.
      columns: optional `[N]` arrays by name, which a run saves beside its predictions.
    """

    inputs: np.ndarray | StoredImages
    labels: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None = None
    columns: dict[str, np.ndarray] | None = None

    @classmethod
    def numbered(cls, inputs: np.ndarray | StoredImages, labels: Any) -> Self:
        ids = np.arange(len(inputs), dtype=np.int32)
        return cls(inputs=inputs, labels=np.asarray(labels, np.int32), ids=ids)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def nbytes(self) -> int:
        """The size of the inputs in bytes, once they are decoded."""
        return math.prod(self.inputs.shape) * self.inputs.dtype.itemsize

    def take(self, rows: np.ndarray | slice) -> Self:
        """Selects some of the examples.

        Args:
          rows: `[M]` indices, an `[N]` boolean mask, or a slice.

        Returns:
          Those examples, with their original `ids`.

        Example:
          >>> examples = from_arrays(np.zeros((3, 4)), [0, 1, 1]).train
          >>> examples.take(np.array([2, 0])).ids.tolist()
          [2, 0]
        """
        return type(self)(
            inputs=self.inputs[rows],
            labels=self.labels[rows],
            ids=self.ids[rows],
            groups=None if self.groups is None else self.groups[rows],
            columns=self.columns and {name: values[rows] for name, values in self.columns.items()},
        )

    def sample(self) -> Self:
        """Returns up to 1,024 evenly spaced examples."""
        return self.take(np.linspace(0, len(self) - 1, min(len(self), SAMPLE_SIZE)).astype(int))

    def decoded(self) -> Self:
        return self.replace(inputs=np.asarray(self.inputs))

    def chunks(self, max_bytes: int) -> Iterator[Self]:
        """Yields the examples in order, decoded, in chunks of about `max_bytes`."""
        size = max(1, max_bytes * len(self) // self.nbytes)
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size)).decoded()

    def fingerprint(self) -> str:
        """Hashes the inputs and labels, so that a run can tell whether its data has changed.

        For images in files, it covers every label and up to 1,024 of the files. A run also stores
        `full_fingerprints`, which cover every file.

        Returns:
          16 hexadecimal digits. They are equal for the same examples in the same order, wherever
          those were read from.
        """
        if isinstance(self.inputs, np.ndarray):
            digest = hashlib.sha256(str(self.inputs.shape).encode())
            digest.update(np.ascontiguousarray(self.inputs).data)
        else:
            digest, sample = hashlib.sha256(), self.sample().inputs
            assert isinstance(sample, StoredImages)
            for index in range(len(sample)):
                source, _ = sample.source(index)
                digest.update(source if isinstance(source, bytes) else source.tobytes())
        digest.update(self.labels.astype("<i4").tobytes())
        return digest.hexdigest()[:16]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset(Record):
    """A labelled data set, as `from_arrays` and `read_dataset` return it.

    Attributes:
      name: what reports and messages call the data set.
      class_names: the name of each of the K classes, in the order of the labels.
      train: the training examples.
      validation: the validation examples. If it is None, a run takes them out of `train`.
      test: the test examples. If it is None, a run takes them out of `train`.
      is_benchmark: true for the built-in data sets, which are split without checking for identical
        images.
      intensity_scale: for arrays of images with more than 8 bits, the factor that turns the inputs
        back into the saved intensities. A run converts those to 8 bits with one range for all
        images.
      passed_over: the number of files of each kind that were found among the images and skipped.
    """

    name: str
    class_names: tuple[str, ...]
    train: Examples
    validation: Examples | None = None
    test: Examples | None = None
    is_benchmark: bool = False
    intensity_scale: float | None = None
    passed_over: dict[str, int] | None = None

    @property
    def parts(self) -> dict[str, Examples]:
        return {name: part for name in PARTS if (part := getattr(self, name)) is not None}


def from_arrays(
    inputs: Any,
    labels: Any,
    *,
    validation: tuple[Any, Any] | None = None,
    test: tuple[Any, Any] | None = None,
    class_names: Sequence[str] | None = None,
    name: str = "arrays",
    groups: Any = None,
) -> Dataset:
    """Makes a data set from arrays, for `calib_jax.train(..., data=...)`.

    Args:
      inputs: `[N, ...]` training inputs. uint8 values are pixels, which reach the model in [0, 1];
        `[N, H, W]` gains a channel axis. 16-bit images are scaled by the training split's range of
        values. Floats reach the model unchanged, so scale float images to [0, 1] or set
        `data.intensity_range`.
      labels: `[N]` integer classes, counted from 0.
      validation: `(inputs, labels)` for validation. By default a run takes `data.validation_size`
        examples out of the training data.
      test: `(inputs, labels)` for testing. By default a run takes `data.test_size` examples out of
        the training data.
      class_names: the names of the K classes. The default is the labels as text.
      name: what reports and messages call the data set.
      groups: optional `[N]` identifiers of the training inputs, such as patients. The splits that a
        run draws never divide a group.

    Returns:
      The data set.

    Example:
      >>> data = from_arrays(np.zeros((4, 8, 8), np.uint8), [0, 1, 2, 1])
      >>> data.class_names, data.train.inputs.shape
      (('0', '1', '2'), (4, 8, 8, 1))
    """
    given = {"train": (inputs, labels), "validation": validation, "test": test}
    parts: dict[str, Any] = {
        part: _examples(part, *pair) for part, pair in given.items() if pair is not None
    }
    if groups is not None:
        if np.shape(groups) != (len(parts["train"]),):
            raise InputError(
                f"groups must have one value for each of the {len(parts['train']):,} inputs, got "
                f"shape {np.shape(groups)}."
            )
        parts["train"] = parts["train"].replace(groups=np.asarray(groups).astype(str))
    shapes = {part: f"{x.inputs.dtype} {x.inputs.shape[1:]}" for part, x in parts.items()}
    if len(set(shapes.values())) > 1:
        raise InputError(f"Every part must have inputs of one dtype and shape, got {shapes}.")
    highest = max(int(examples.labels.max()) for examples in parts.values())
    if class_names is None and highest >= max(MAX_UNNAMED_CLASSES, len(parts["train"])):
        raise InputError(
            f"The labels reach {highest}, which would mean {highest + 1:,} classes for "
            f"{len(parts['train']):,} training examples. Number the classes from 0, as "
            "numpy.unique(labels, return_inverse=True) does, or pass class_names."
        )
    names = tuple(map(str, range(highest + 1) if class_names is None else class_names))
    if highest >= len(names):
        raise InputError(f"The labels reach {highest}, but class_names has {len(names)} names.")
    if len(np.unique(parts["train"].labels)) < 2:
        raise InputError("The training labels hold one class; a classifier needs at least two.")
    scale = 1 if _are_16_bit_images(np.asarray(inputs)) else None
    return Dataset(name=name, class_names=names, intensity_scale=scale, **parts)


def _are_16_bit_images(inputs: np.ndarray) -> bool:
    return inputs.dtype.kind in "iu" and inputs.dtype.itemsize == 2 and inputs.ndim in (3, 4)


def _examples(part: str, inputs: Any, labels: Any) -> Examples:
    inputs, labels = np.asarray(inputs), np.asarray(labels)
    if inputs.ndim < 2 or not len(inputs) or labels.shape != inputs.shape[:1]:
        raise InputError(
            f"The {part} inputs must be [N, ...] and the labels [N], with N above 0; got "
            f"{inputs.shape} and {labels.shape}."
        )
    is_numeric = labels.dtype.kind in "biuf" and np.isfinite(labels).all()
    if not is_numeric or not np.all((labels >= 0) & (labels % 1 == 0)):
        raise InputError(
            f"The {part} labels must be whole numbers from 0. Pass names through class_names."
        )
    if (highest := int(labels.max())) > np.iinfo(np.int32).max:
        raise InputError(
            f"The {part} labels reach {highest}, which is too large for a class index. Number the "
            "classes from 0."
        )
    if inputs.dtype == np.uint8:
        inputs = inputs[..., None] if inputs.ndim == 3 else inputs
    elif _are_16_bit_images(inputs):
        inputs = (inputs[..., None] if inputs.ndim == 3 else inputs).astype(np.float32)
    elif inputs.dtype.kind == "f":
        inputs = inputs.astype(np.float32, copy=False)
        if not np.isfinite(inputs).all():
            raise InputError(f"The {part} inputs hold NaN or infinity. Remove or fill those rows.")
    else:
        raise InputError(
            f"The {part} inputs are {inputs.dtype}. Convert pixels to uint8 or 16 bits, and "
            "anything else to float32."
        )
    return Examples.numbered(inputs, labels)
