"""metrics.jsonl and TensorBoard's events. Each file is rewritten, as cloud storage can't append."""

import tempfile
import time
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

import numpy as np
from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.runs.files import LOG, SUMMARIES
from calib_jax.runs.stored_run import StoredRun


def write(run_path: epath.Path, history: Sequence[Json]) -> None:
    """Makes both logs hold these epochs, and no others. Only the first host writes.

    Each epoch has an event file of its own, so one that is trained again replaces itself.
    """
    if not multihost.is_first():
        return
    storage.write_atomically(run_path / LOG, "".join(map(storage.to_json, history)).encode())
    folder = run_path / SUMMARIES
    wanted = {f"events.out.tfevents.{x['epoch']:010}.calib_jax": x for x in history}
    paths = folder.iterdir() if folder.exists() else []
    present = {path.name for path in paths if path.name.endswith(".calib_jax")}
    for name in present - wanted.keys():
        (folder / name).unlink()
    for name in sorted(wanted.keys() - present):
        storage.write_atomically(folder / name, _events(wanted[name], wanted[name]["epoch"]))


def of_results(run: StoredRun) -> dict[epath.Path, bytes]:
    """The event file of a run's final results, as `results/KEY`. It sorts after every epoch's."""
    numbers = {f"results/{k}": x for k, x in run.results.values.items() if isinstance(x, Real)}
    file = run.path / SUMMARIES / "events.out.tfevents.9999999999.calib_jax_results"
    return {file: _events(numbers, step=0 if run.sources else run.config["num_epochs"])}


def _events(record: Json, step: int) -> bytes:
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    event = Event(wall_time=time.time(), step=step)
    for name, value in record.items():
        for index, entry in np.ndenumerate(value):
            if np.isfinite(entry):
                event.summary.value.add(tag="/".join([name, *map(str, index)]), simple_value=entry)
    with tempfile.TemporaryDirectory() as folder:
        writer = RecordWriter(f"{folder}/events")
        writer.write(
            Event(wall_time=event.wall_time, file_version="brain.Event:2").SerializeToString()
        )
        writer.write(event.SerializeToString())
        writer.close()
        return Path(folder, "events").read_bytes()
