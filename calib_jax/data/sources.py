"""Hands out batches of a split that lives on the devices."""

import functools
from collections.abc import Iterator
from typing import Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from calib_jax import _devices, images
from calib_jax._keys import step_key
from calib_jax.data.dataset import Examples
from calib_jax.errors import InputError
from calib_jax.images.pixels import to_model_inputs
from calib_jax.types import Batch

Arrays = tuple[jax.Array, jax.Array, jax.Array]  # inputs, labels and ids


class TrainingSource(Protocol):
    """Full batches, split over the devices, as a function of the global step alone."""

    steps_per_epoch: int

    def batch(self, step: int) -> Batch: ...


class EvaluationSource(Protocol):
    """Every example once, in padded batches split over the devices."""

    def batches(self, batch_size: int, shuffle_seed: int | None = None) -> Iterator[Batch]: ...


class DeviceEvaluationSource:
    def __init__(self, examples: Examples, num_classes: int, mesh: Mesh):
        self._arrays = _on_devices(examples, mesh)
        self._size, self._num_classes, self._mesh = len(examples), num_classes, mesh

    def batches(self, batch_size: int, shuffle_seed: int | None = None) -> Iterator[Batch]:
        """The batch size is rounded up to a multiple of the devices."""
        batch_size += -batch_size % self._mesh.size
        rows = np.arange(self._size)
        if shuffle_seed is not None:
            np.random.RandomState(shuffle_seed).shuffle(rows)
        rows = np.pad(rows, (0, -self._size % batch_size), constant_values=-1).astype(np.int32)
        for batch_rows in rows.reshape(-1, batch_size):
            yield _padded_batch(self._arrays, batch_rows, self._num_classes, self._mesh)


class DeviceTrainingSource:
    """Shuffles each epoch, drops the examples that don't fill a batch, crops and flips.

    With `partners`, `extras["partner"]` holds another example of each example's class.
    """

    def __init__(
        self,
        examples: Examples,
        num_classes: int,
        mesh: Mesh,
        *,
        batch_size: int,
        seed: int,
        crop_padding: int = 0,
        flip: bool = False,
        partners: bool = False,
    ):
        if batch_size > len(examples):
            raise InputError(
                f"batch_size is {batch_size}, but there are only {len(examples)} training "
                "examples. Lower batch_size."
            )
        if (crop_padding or flip) and examples.inputs.ndim != 4:
            raise InputError(
                "Only images can be cropped and flipped. Set data.crop_padding to 0 and "
                "data.flip to False."
            )
        self.steps_per_epoch = len(examples) // batch_size
        self._arrays = _on_devices(examples, mesh)
        self._labels, self._batch_size, self._seed = examples.labels, batch_size, seed
        self._partners = partners
        self._order = functools.lru_cache(maxsize=1)(self._shuffle)

        def view(key: jax.Array, inputs: jax.Array) -> jax.Array:
            crop_key, flip_key = jax.random.split(key)
            if crop_padding:
                inputs = images.random_crop(crop_key, inputs, crop_padding)
            if flip:
                inputs = images.random_flip(flip_key, inputs)
            return to_model_inputs(inputs)

        def make_batch(arrays: Arrays, rows: jax.Array, seed: jax.Array, step: jax.Array) -> Batch:
            batch = _gather(arrays, rows[0], num_classes, mesh)
            if partners:
                others = _gather(arrays, rows[1], num_classes, mesh).inputs
                batch = batch.with_extras(partner=view(step_key(seed, step, "partner"), others))
            return batch.replace(inputs=view(step_key(seed, step, "crop and flip"), batch.inputs))

        self._make_batch = jax.jit(make_batch, out_shardings=NamedSharding(mesh, _devices.SPLIT))

    def batch(self, step: int) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        start = position * self._batch_size
        rows = self._order(epoch)[:, start : start + self._batch_size]
        return self._make_batch(self._arrays, rows, np.uint32(self._seed), np.int32(step))

    def _shuffle(self, epoch: int) -> np.ndarray:
        """The epoch's rows and, if asked for, their partners' rows beneath them."""
        rng = np.random.RandomState([self._seed, epoch])
        orders = [rng.permutation(len(self._labels))]
        if self._partners:
            partner_of = np.empty(len(self._labels), int)
            for label in np.unique(self._labels):
                ring = rng.permutation(np.flatnonzero(self._labels == label))
                partner_of[ring] = np.roll(ring, 1)
            orders.append(partner_of[orders[0]])
        return np.array(orders, np.int32)


def _on_devices(examples: Examples, mesh: Mesh) -> Arrays:
    return _devices.replicate((examples.inputs, examples.labels, examples.ids), mesh)


def _gather(arrays: Arrays, rows: jax.Array, num_classes: int, mesh: Mesh) -> Batch:
    """Row -1 is padding."""
    rows = jax.lax.with_sharding_constraint(rows, NamedSharding(mesh, _devices.SPLIT))
    inputs, labels, ids = (array[rows] for array in arrays)
    return Batch.create(inputs, labels, num_classes).replace(mask=rows >= 0, ids=ids)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _padded_batch(arrays: Arrays, rows: jax.Array, num_classes: int, mesh: Mesh) -> Batch:
    batch = _gather(arrays, rows, num_classes, mesh)
    batch = batch.replace(inputs=to_model_inputs(batch.inputs))
    return jax.lax.with_sharding_constraint(batch, NamedSharding(mesh, _devices.SPLIT))
