"""metrics.jsonl and TensorBoard's events. Each file is rewritten, as cloud storage can't append."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json

_EVENTS = "events.out.tfevents."


class Log:
    """Each epoch has an event file of its own, so one that is trained again replaces itself."""

    def __init__(self, run: epath.Path):
        self.lines, self.summaries = run / "metrics.jsonl", run / "summaries"

    def read(self) -> list[Json]:
        lines = self.lines.read_bytes().splitlines() if self.lines.exists() else []
        records = [storage.from_json(line, self.lines) for line in lines if line.strip()]
        for record in records:
            storage.require_keys(record, ["epoch", "seconds"], self.lines)
        return records

    def write(self, history: Sequence[Json]) -> None:
        """Makes both logs hold these epochs, and no others. Only the first host writes."""
        if not multihost.is_first():
            return
        storage.write_atomically(self.lines, "".join(map(storage.to_json, history)).encode())
        wanted = {f"{_EVENTS}{record['epoch']:010}.calib_jax": record for record in history}
        paths = self.summaries.iterdir() if self.summaries.exists() else []
        present = {path.name for path in paths if path.name.endswith(".calib_jax")}
        for name in present - wanted.keys():
            (self.summaries / name).unlink()
        for name in sorted(wanted.keys() - present):
            storage.write_atomically(self.summaries / name, _events(wanted[name]))


def _events(record: Json) -> bytes:
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    event = Event(wall_time=time.time(), step=record["epoch"])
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
