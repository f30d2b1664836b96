"""What the loop asks of data, and the sources for a split that lives on the devices."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from calib_jax import _devices, images
from calib_jax._keys import step_key
from calib_jax.data.dataset import Examples
from calib_jax.data.order import PADDING, TrainingOrder, evaluation_rows
from calib_jax.errors import InputError
from calib_jax.images.pixels import to_model_inputs
from calib_jax.types import Batch

Arrays = tuple[jax.Array, jax.Array, jax.Array]  # inputs, labels and ids


class TrainingSource(Protocol):
    """Full batches, split over the devices, as a function of the global step alone."""

    order: TrainingOrder

    def batch(self, step: int) -> Batch: ...

    def close(self) -> None: ...


class EvaluationSource(Protocol):
    """Every example once, in padded batches split over the devices."""

    def batches(self, batch_size: int, shuffle_seed: int | None = None) -> Iterator[Batch]: ...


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

    def batches(self, batch_size: int, shuffle_seed: int | None = None) -> Iterator[Batch]:
        for rows in evaluation_rows(self._size, batch_size, self._mesh.size, shuffle_seed):
            yield _padded_batch(self._arrays, rows, self._num_classes, self._mesh)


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
        def next_batch(arrays: Arrays, rows: jax.Array, seed: jax.Array, step: jax.Array) -> Batch:
            batch = _gather(arrays, rows[0], num_classes, mesh)
            if order.partners:
                batch = batch.with_extras(
                    partner=_gather(arrays, rows[1], num_classes, mesh).inputs
                )
            return view(batch, seed, step)

        self.order, self._arrays = order, _on_devices(examples, mesh)
        self._next_batch = jax.jit(next_batch, out_shardings=NamedSharding(mesh, _devices.SHARDED))

    def batch(self, step: int) -> Batch:
        rows, seed = self.order.rows(step), np.uint32(self.order.seed)
        return self._next_batch(self._arrays, rows, seed, np.int32(step))

    def close(self) -> None:
        pass


def make_batch(arrays: Arrays, rows: jax.Array, num_classes: int) -> Batch:
    inputs, labels, ids = arrays
    batch = Batch.create(inputs, labels, num_classes, indices=rows)
    return batch.replace(mask=rows != PADDING, ids=ids)


def _on_devices(examples: Examples, mesh: Mesh) -> Arrays:
    return _devices.replicate((np.asarray(examples.inputs), examples.labels, examples.ids), mesh)


def _gather(arrays: Arrays, rows: jax.Array, num_classes: int, mesh: Mesh) -> Batch:
    rows = jax.lax.with_sharding_constraint(rows, NamedSharding(mesh, _devices.SHARDED))
    return make_batch(jax.tree.map(lambda array: array[rows], arrays), rows, num_classes)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _padded_batch(arrays: Arrays, rows: jax.Array, num_classes: int, mesh: Mesh) -> Batch:
    batch = _gather(arrays, rows, num_classes, mesh)
    batch = batch.replace(inputs=to_model_inputs(batch.inputs))
    return jax.lax.with_sharding_constraint(batch, NamedSharding(mesh, _devices.SHARDED))
