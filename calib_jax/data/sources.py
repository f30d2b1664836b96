"""What the loop asks of data, and the sources for a split that lives on the devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from calib_jax import images
from calib_jax._jax import placement
from calib_jax._jax.random_keys import step_key
from calib_jax.data.dataset import Examples
from calib_jax.data.order import PADDING, TrainingOrder, evaluation_rows
from calib_jax.errors import InputError
from calib_jax.images.pixels import to_model_inputs
from calib_jax.types import Batch

Arrays = tuple[jax.Array, jax.Array, jax.Array]  # inputs, labels and ids


class TrainingSource(Protocol):
    """Full batches, sharded over the devices, as a function of the global step alone."""

    order: TrainingOrder

    def batch(self, step: int) -> Batch: ...

    def close(self) -> None: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BatchGroup:
    """Consecutive evaluation batches, which compiled code draws from a split on the devices.

    Attributes:
      rows: `[batches, B]`. All groups of a pass have one shape, so the last may end in padding.
      first_index: the number of its first batch within the pass.
      count: how many of its batches are real.
    """

    arrays: Arrays
    rows: Any
    first_index: Any
    count: Any
    num_classes: int = dataclasses.field(metadata={"static": True})
    mesh: Mesh = dataclasses.field(metadata={"static": True})

    def map(self, function: Callable[[Batch, jax.Array], Any]) -> Any:
        """Stacks `function(batch, index)` over the batches, in a compiled loop."""

        def call(numbered: tuple[jax.Array, jax.Array]) -> Any:
            rows, index = numbered
            return function(_padded_batch(self.arrays, rows, self.num_classes, self.mesh), index)

        indices = self.first_index + jnp.arange(len(self.rows), dtype="int32")
        return placement.constrain(
            jax.lax.map(call, (self.rows, indices)), self.mesh, placement.REPLICATED
        )


class EvaluationSource(Protocol):
    """Every example once, in padded batches that are sharded over the devices."""

    def batches(
        self, batch_size: int, shuffle_seed: int | None = None, *, group_size: int | None = None
    ) -> Iterator[Any]:
        """Yields each `Batch`. With a `group_size`, a split on the devices yields groups."""
        ...


@dataclasses.dataclass(frozen=True)
class TrainingView:
    """The crop and flip, in compiled code, and the scale that the model sees."""

    crop_padding: int = 0
    flip: bool = False

    def __call__(self, batch: Batch, seed: jax.Array, step: jax.Array) -> Batch:
        if "partner" in batch.extras:
            key = step_key(seed, step, "partner")
            batch = batch.with_extras(partner=self._view(key, batch.extras["partner"]))
        return batch.replace(inputs=self._view(step_key(seed, step, "crop and flip"), batch.inputs))

    def _view(self, key: jax.Array, inputs: jax.Array) -> jax.Array:
        if (self.crop_padding or self.flip) and inputs.ndim != 4:
            raise InputError(
                "Only images can be cropped and flipped. Set data.crop_padding to 0 and "
                "data.flip to False."
            )
        crop_key, flip_key = jax.random.split(key)
        if self.crop_padding:
            inputs = images.random_crop(crop_key, inputs, self.crop_padding)
        if self.flip:
            inputs = images.random_flip(flip_key, inputs)
        return to_model_inputs(inputs)


class DeviceEvaluationSource:
    def __init__(self, examples: Examples, num_classes: int, mesh: Mesh):
        self._arrays = _on_devices(examples, mesh)
        self._size, self._num_classes, self._mesh = len(examples), num_classes, mesh

    def batches(
        self, batch_size: int, shuffle_seed: int | None = None, *, group_size: int | None = None
    ) -> Iterator[Any]:
        every = evaluation_rows(self._size, batch_size, self._mesh.size, shuffle_seed)
        if group_size is None:
            for rows in every:
                yield _padded_batch(self._arrays, rows, self._num_classes, self._mesh)
            return
        size = math.ceil(len(every) / math.ceil(len(every) / group_size))  # for the least padding
        padded = np.pad(every, [(0, -len(every) % size), (0, 0)], constant_values=PADDING)
        for start in range(0, len(every), size):
            count = np.int32(min(size, len(every) - start))
            rows, first_index = padded[start : start + size], np.int32(start)
            yield BatchGroup(self._arrays, rows, first_index, count, self._num_classes, self._mesh)


class DeviceTrainingSource:
    """With partners in the order, `extras["partner"]` holds another example of each class."""

    def __init__(
        self,
        examples: Examples,
        num_classes: int,
        mesh: Mesh,
        order: TrainingOrder,
        view: TrainingView,
    ):
        # The seed is an argument and no constant, so that all seeds share their compiled code.
        seed = placement.replicate(np.uint32(order.seed), mesh)
        self.order, self.arrays = order, (_on_devices(examples, mesh), seed)
        self._num_classes, self._mesh, self._view = num_classes, mesh, view
        self._draw = jax.jit(self.draw)
        self._epoch, self._epoch_rows = -1, None

    def batch(self, step: int) -> Batch:
        return self._draw(self.arrays, self.order.rows(step), np.int32(step))

    def draw(self, arrays: tuple[Arrays, jax.Array], rows: jax.Array, step: jax.Array) -> Batch:
        """A step's batch, for use in compiled code. `rows` is as `TrainingOrder.rows` gives it."""
        split, seed = arrays
        batch = _gather(split, rows[0], self._num_classes, self._mesh)
        if self.order.partners:
            partners = _gather(split, rows[1], self._num_classes, self._mesh)
            batch = batch.with_extras(partner=partners.inputs)
        return placement.constrain(self._view(batch, seed, step), self._mesh, placement.SHARDED)

    def epoch_rows(self, step: int) -> Any:
        """The rows of every step in this step's epoch, which go to the devices once."""
        size = self.order.steps_per_epoch
        if (epoch := step // size) != self._epoch:
            rows = np.stack([self.order.rows(epoch * size + x) for x in range(size)])
            self._epoch, self._epoch_rows = epoch, placement.replicate(rows, self._mesh)
        return self._epoch_rows

    def close(self) -> None:
        pass


def make_batch(arrays: Arrays, rows: jax.Array, num_classes: int) -> Batch:
    inputs, labels, ids = arrays
    batch = Batch.create(inputs, labels, num_classes, indices=rows)
    return batch.replace(mask=rows != PADDING, ids=ids)


def _on_devices(examples: Examples, mesh: Mesh) -> Arrays:
    return placement.replicate((np.asarray(examples.inputs), examples.labels, examples.ids), mesh)


def _gather(arrays: Arrays, rows: jax.Array, num_classes: int, mesh: Mesh) -> Batch:
    rows = placement.constrain(rows, mesh, placement.SHARDED)
    return make_batch(jax.tree.map(lambda array: array[rows], arrays), rows, num_classes)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _padded_batch(arrays: Arrays, rows: jax.Array, num_classes: int, mesh: Mesh) -> Batch:
    batch = _gather(arrays, rows, num_classes, mesh)
    batch = batch.replace(inputs=to_model_inputs(batch.inputs))
    return placement.constrain(batch, mesh, placement.SHARDED)
