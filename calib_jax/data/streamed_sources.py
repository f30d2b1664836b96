"""Sources for a split that is too large for the devices: Grain reads ahead, a shard on each host.

The batches are those of the sources on the devices, and the position in the data is the step. So
a run resumes exactly, on any number of hosts, with no state of Grain's to store.
"""

import contextlib
import dataclasses
import functools
import multiprocessing
import signal
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from calib_jax._jax import placement
from calib_jax.data.dataset import Examples
from calib_jax.data.order import TrainingOrder, evaluation_rows
from calib_jax.data.sources import TrainingView, make_batch
from calib_jax.data.stored import NUM_THREADS, StoredImages
from calib_jax.images.pixels import to_model_inputs
from calib_jax.types import Batch

Columns = dict[str, np.ndarray]
_GRACE_SECONDS = 60
_MAX_ROWS_A_PIECE = 32  # a thread's unit of work, which bounds what is held in memory


@dataclasses.dataclass(frozen=True)
class Stream:
    """Reads this host's shard of each batch. It is an `EvaluationSource`.

    Attributes:
      num_workers: processes that decode; with 0, threads of this one do.
      min_crop_area: below 1, images get `Preprocessing.random`'s crop.
      seed: with the step and the place in the batch, it decides each crop.
    """

    examples: Examples
    num_classes: int
    mesh: Mesh
    num_workers: int = 0
    min_crop_area: float = 1.0
    seed: int = 0

    def batches(
        self, batch_size: int, shuffle_seed: int | None = None, *, group_size: int | None = None
    ) -> Iterator[Batch]:
        rows = evaluation_rows(len(self.examples), batch_size, self.mesh.size, shuffle_seed)
        for batch in self.read(rows[:, None].__getitem__, range(len(rows))):
            yield batch.replace(inputs=_scaled(batch.inputs))

    def read(
        self, rows_of: Callable[[int], np.ndarray], steps: range
    ) -> Generator[Batch, None, None]:
        """Batches of stored pixels. `rows_of(step)` is as `TrainingOrder.rows` gives it."""
        import grain

        shard = placement.host_shard(rows_of(steps.start).shape[1], self.mesh)
        size = max(n for n in range(1, _MAX_ROWS_A_PIECE + 1) if len(shard) % n == 0)
        places = [shard[start : start + size] for start in range(0, len(shard), size)]
        read = _PieceReader(self.examples, rows_of, places, self.min_crop_area, self.seed)
        threads = 1 if self.num_workers else NUM_THREADS
        pieces = (
            grain.MapDataset.range(steps.start * len(places), steps.stop * len(places))
            .map(read)
            .to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=2 * threads))
            .mp_prefetch(
                grain.MultiprocessingOptions(self.num_workers, per_worker_buffer_size=2),
                _delay_stop_signals,
            )
        )
        sharding = NamedSharding(self.mesh, placement.SHARDED)
        transfer = functools.partial(jax.make_array_from_process_local_data, sharding)
        # A background thread sends the next batches to the devices while this step runs.
        transferred = grain.experimental.ThreadPrefetchIterDataset(
            pieces.batch(len(places), batch_fn=_joined).map(transfer), prefetch_buffer_size=2
        )
        with contextlib.closing(iter(transferred)) as iterator:
            for columns in iterator:
                yield _to_batch(columns, self.num_classes, sharding)


class StreamedTrainingSource:
    def __init__(self, stream: Stream, order: TrainingOrder, view: TrainingView, num_steps: int):
        self.order, self._stream, self._num_steps = order, stream, num_steps
        self._view = jax.jit(view, out_shardings=NamedSharding(stream.mesh, placement.SHARDED))
        self._batches: Generator[Batch, None, None] | None = None
        self._next_step = 0

    def batch(self, step: int) -> Batch:
        if self._batches is None or step != self._next_step:
            self.close()
            self._batches = self._stream.read(self.order.rows, range(step, self._num_steps))
        self._next_step = step + 1
        return self._view(next(self._batches), np.uint32(self.order.seed), np.int32(step))

    def close(self) -> None:
        if self._batches is not None:
            self._batches.close()
            self._batches = None


@dataclasses.dataclass(frozen=True)
class _PieceReader:
    examples: Examples
    rows_of: Callable[[int], np.ndarray]
    places: list[range]  # in the global batch, for each piece of this host's shard
    min_crop_area: float
    seed: int

    def __call__(self, index: int) -> Columns:
        step, piece = divmod(index, len(self.places))
        rows = self.rows_of(step)[:, self.places[piece]]
        columns = {"rows": rows[0], "ids": self.examples.ids[rows[0]]}
        columns["labels"] = self.examples.labels[rows[0]]
        for view, name in enumerate(["inputs", "partner"][: len(rows)]):
            draws = zip(rows[view], self.places[piece], strict=True)
            columns[name] = np.stack([self._read(row, (step, place, view)) for row, place in draws])
        return columns

    def _read(self, row: int, draw: tuple[int, ...]) -> np.ndarray:
        inputs = self.examples.inputs
        if not isinstance(inputs, StoredImages):
            return inputs[row]
        assert inputs.preprocessing is not None
        if self.min_crop_area == 1:
            return inputs.preprocessing.central(*inputs.source(row))
        rng = np.random.RandomState([self.seed, *draw])
        return inputs.preprocessing.random(*inputs.source(row), rng, self.min_crop_area)


def _delay_stop_signals(worker: int, num_workers: int) -> None:
    """Ctrl-C and SLURM signal the workers too, but the run needs them until it has saved."""
    if multiprocessing.parent_process():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: signal.alarm(_GRACE_SECONDS))


def _joined(pieces: list[Columns]) -> Columns:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


@functools.partial(jax.jit, static_argnums=(1, 2))
def _to_batch(columns: dict[str, Any], num_classes: int, sharding: NamedSharding) -> Batch:
    arrays = columns["inputs"], columns["labels"], columns["ids"]
    batch = make_batch(arrays, columns["rows"], num_classes)
    if "partner" in columns:
        batch = batch.with_extras(partner=columns["partner"])
    return jax.lax.with_sharding_constraint(batch, sharding)


_scaled = jax.jit(to_model_inputs)
