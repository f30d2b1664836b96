"""Orbax checkpoints, written by one process from its own copy of the replicated state.

So they hold no sharding, and open on any devices. Orbax's CheckpointManager is not used: it polls
JAX's preemption service with numbers of its own, which would put that one process out of step.
"""

import contextlib
import json
import re
import time
import zlib
from collections.abc import Mapping
from concurrent import futures
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax._utils.text import warn
from calib_jax.errors import InputError
from calib_jax.runs.files import CHECKPOINT_ITEMS, CHECKPOINTS
from calib_jax.runs.stored_run import StoredRun

Items = Mapping[str, Any]  # trees of NumPy arrays, by name
NUM_KEPT = 3
_FORMAT_VERSION = 1
_CHECKPOINT_NAME = re.compile(r"\d+((\..*)?\.orbax-checkpoint-tmp.*)?")  # done, or being written


class _DamagedError(InputError):
    pass


class Writer(contextlib.AbstractContextManager["Writer"]):
    """Saves in the background. Leaving its `with` block waits for the last save."""

    def __init__(self, folder: epath.Path, seconds: float | None):
        self._folder, self._seconds, self._last = folder, seconds, time.monotonic()
        self._thread = futures.ThreadPoolExecutor(1)
        self._saving: futures.Future[None] | None = None

    def __exit__(self, *exception: object) -> None:
        with self._thread:
            self.wait()

    def is_due(self) -> bool:
        if self._saving and self._saving.done():
            self.wait()  # so that a failed save stops the run now
        return self._seconds is not None and time.monotonic() - self._last >= self._seconds

    def save(self, step: int, items: Items, progress: Json) -> None:
        self.wait()
        self._last = time.monotonic()
        self._saving = self._thread.submit(self._write, step, items, json.dumps(progress))

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _write(self, step: int, items: Items, progress: str) -> None:
        if step in saved_steps(self._folder):
            return
        about = {
            "format_version": _FORMAT_VERSION,
            "progress": progress,
            "checksums": {
                name: _checksum(x) for name, x in {**items, "progress": progress}.items()
            },
        }
        trees = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        try:
            with _checkpointer() as checkpointer:
                arguments = ocp.args.Composite(about=ocp.args.JsonSave(about), **trees)
                checkpointer.save(self._folder / str(step), arguments)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            _remove_unfinished(self._folder)
            raise OSError(
                f"Can't write the checkpoint of step {step} in {self._folder}: {_reason(error)}. "
                "Earlier ones are intact: make room, and run the same command again."
            ) from error
        for old in saved_steps(self._folder)[:-NUM_KEPT]:
            _delete(self._folder / str(old))


def saved_steps(folder: epath.Path) -> list[int]:
    """The steps of the complete checkpoints, in rising order."""
    paths = folder.iterdir() if folder.exists() else []
    return sorted(
        int(path.name)
        for path in paths
        if path.name.isdecimal() and ocp.utils.is_checkpoint_finalized(path)
    )


def restore_newest_valid(folder: epath.Path, like: Items) -> tuple[Items, Json]:
    """The items and the progress, both empty if nothing was saved. Damaged ones are renamed."""
    errors: dict[int, str] = {}
    restored = None
    for step in reversed(saved_steps(folder)):
        try:
            restored = restore(folder, step, like)
            break
        except _DamagedError as error:
            errors[step] = str(error)
    if errors and not restored:
        raise InputError(
            f"No checkpoint is valid, and nothing was deleted. {' '.join(errors.values())} "
            "Restore one from a copy, or choose another `output_dir`."
        )
    for step, message in errors.items():
        aside = folder / f"damaged-{step}-{time.strftime('%Y%m%dT%H%M%S')}"
        (folder / str(step)).rename(aside)
        warn([f"{message} It is now {aside.name}, and an earlier one is used."])
    for name in _remove_unfinished(folder):
        warn([f"The checkpoint {folder / name} was half-written, so it is not used."])
    return restored or ({}, {})


def restore(folder: epath.Path, step: int, like: Items) -> tuple[Items, Json]:
    """The items that `like` names. It gives their shapes and dtypes, or None to take any."""
    path = folder / str(step)
    targets = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), dict(like))
    try:
        with _checkpointer() as checkpointer:
            about = checkpointer.restore(path, ocp.args.Composite(about=ocp.args.JsonRestore()))
            about = about["about"]
            storage.check_version(int(about["format_version"]), path, _FORMAT_VERSION)
            trees = {name: ocp.args.StandardRestore(tree) for name, tree in targets.items()}
            restored = checkpointer.restore(path, ocp.args.Composite(**trees))
        items = jax.tree.map(np.asarray, {name: restored[name] for name in targets})
        for name, target in targets.items():
            if target and jax.tree.map(np.shape, items[name]) != jax.tree.map(np.shape, target):
                raise ValueError("its arrays have other sizes")
        for name, value in {**items, "progress": about["progress"]}.items():
            if _checksum(value) != about["checksums"][name]:
                raise ValueError(f"the checksum of its {name} is wrong")
    except InputError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise _DamagedError(
            f"The checkpoint {path} is damaged, or was made by another model ({_reason(error)})."
        ) from error
    return items, json.loads(about["progress"])


def read_weights(run: StoredRun, weights: str, shapes: Any) -> Any:
    """A finished run's "last", "best" or "averaged" variables, as NumPy arrays on every host.

    `shapes` is what they must look like. With None, they are taken as they are.
    """
    # Never an earlier checkpoint: the temperature and the results belong to the last.
    folder, item = run.path / CHECKPOINTS, CHECKPOINT_ITEMS[weights]
    items = {item: jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)}
    multihost.on_first(lambda: items.update(restore(folder, run.final_step, items)[0]))
    if shapes is None:  # the other hosts need arrays of the same shapes to receive them in
        layout = multihost.on_first(lambda: _layout(items[item]))
        if items[item] is None:
            arrays = {tuple(path): np.zeros(shape, dtype) for path, shape, dtype in layout}
            items[item] = traverse_util.unflatten_dict(arrays)
    return multihost.arrays_of_first(items[item])


@multihost.first_host_only
def write_weights(run: StoredRun, weights: str, variables: Any) -> None:
    """Stores variables that no training made, for `read_weights`."""
    without_empty_parts = traverse_util.unflatten_dict(traverse_util.flatten_dict(variables))
    _remove_unfinished(folder := run.path / CHECKPOINTS)
    with Writer(folder, None) as writer:
        writer.save(run.final_step, {CHECKPOINT_ITEMS[weights]: without_empty_parts}, {})


def _layout(variables: Any) -> list[Any]:
    return [(k, x.shape, str(x.dtype)) for k, x in traverse_util.flatten_dict(variables).items()]


def _checkpointer() -> ocp.Checkpointer:
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    trees = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    text = ocp.JsonCheckpointHandler(multiprocessing_options=alone)
    for name in ("variables", "training", "best", "averaged"):
        registry.add(name, ocp.args.StandardSave, trees)
        registry.add(name, ocp.args.StandardRestore, trees)
    registry.add("about", ocp.args.JsonSave, text)
    registry.add("about", ocp.args.JsonRestore, text)
    handler = ocp.CompositeCheckpointHandler(
        handler_registry=registry,
        composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _remove_unfinished(folder: epath.Path) -> list[str]:
    complete = {str(step) for step in saved_steps(folder)}
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    names = [x for x in names if _CHECKPOINT_NAME.fullmatch(x) and x not in complete]
    for name in names:
        _delete(folder / name)
    return names


def _delete(checkpoint: epath.Path) -> None:
    """On gs://, a plain `rmtree` leaves files behind a folder's placeholder, or empty folders."""
    ocp.path.deleter.PathDeleter(checkpoint.parent, num_threads=1).delete(checkpoint)


def _checksum(tree: Any) -> int:
    """Orbax notices a missing or cut file, but not every changed byte."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(leaf.encode() if isinstance(leaf, str) else leaf.tobytes(), total)
    return total


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(" [source locations")[0][:400]
