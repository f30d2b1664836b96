"""Takes a run through its epochs, from its start or from its last checkpoint."""

import dataclasses
import time
from typing import Any

import numpy as np

from calib_jax import _devices, _hosts
from calib_jax._files import Json
from calib_jax.errors import DivergenceError, Stopped
from calib_jax.evaluation import scores
from calib_jax.experiment import schema, scoring
from calib_jax.experiment.held_out import HeldOut
from calib_jax.models.calling import Variables
from calib_jax.reports import text
from calib_jax.runs import checkpoints
from calib_jax.runs.directory import HELD_OUT_SPLITS, RunDirectory
from calib_jax.training.loop import EpochSums, Loop
from calib_jax.training.progress import Progress

_MODEL_FIELDS = ("params", "model_state")


class Epochs:
    """The loop, with the logs, checkpoints and stops around it.

    Attributes:
      history: a record for each finished epoch.
      outcome: what the results keep of the last epoch, or of the best.
    """

    def __init__(self, config: schema.Config, loop: Loop, held_out: HeldOut, run: RunDirectory):
        self._config, self._loop, self._held_out, self._run = config, loop, held_out, run
        self.history: list[Json] = []
        self.outcome: Json = {}
        self._best = _devices.to_host(loop.state.variables) if config["keep_best"] else None

    @property
    def variables(self) -> Variables:
        """Of the model that the run yields."""
        mesh = self._held_out.data.mesh
        return _devices.replicate(self._best, mesh) if self._best else self._loop.state.variables

    def resume(self) -> None:
        items = self._items()

        def read() -> Json:
            restored, progress = checkpoints.restore_newest_valid(self._run.checkpoints, items)
            items.update(restored)
            return progress

        if progress := _hosts.on_first(read):
            items = _hosts.arrays_of_first(items)
            state = self._loop.state.with_variables(items["variables"])
            self._loop.set_state(state.replace(**items["training"]))
            self._loop.sums, self._best = EpochSums(**progress["sums"]), items.get("best")
            self.history, self.outcome = progress["history"], progress["outcome"]
        if _hosts.is_first():
            self._run.log.write(self.history)
        _hosts.say(f"Resuming from step {int(self._loop.state.step)}")

    def train(self) -> None:
        """Trains what is left, and saves the final checkpoint."""
        seconds = self._config["checkpoint_seconds"] if _hosts.is_first() else None
        state = self._loop.state
        with (
            checkpoints.Writer(self._run.checkpoints, seconds) as writer,
            Progress(int(state.num_steps), int(state.step), shown=_hosts.is_first()) as progress,
        ):
            try:
                while len(self.history) < self._config["num_epochs"]:
                    self._run_epoch(writer, progress)
            except Stopped:
                self._save_and_wait(writer)
                raise
            finally:
                self._loop.source.close()
            self._save_and_wait(writer)

    def _run_epoch(self, writer: checkpoints.Writer, progress: Progress) -> None:
        stop = self._held_out.stop
        record = self._loop.train_epoch(progress.advance, lambda: stop.poll() or writer.is_due())
        # A step has one checkpoint, and the last step's must come after its epoch's end.
        is_last = record is not None and len(self.history) + 1 == self._config["num_epochs"]
        with stop.held(is_last):
            stop.raise_if_agreed()
            if writer.is_due() and not is_last:
                self._save(writer)
            if record:
                self._end_epoch({"epoch": len(self.history) + 1, **record})
                progress.write(text.epoch_line(self.history[-1], self._config["num_epochs"]))

    def _end_epoch(self, record: Json) -> None:
        """Changes no state until its last pass over data is done, so a stop can come in any."""
        config, loop = self._config, self._loop
        started = time.perf_counter() - loop.sums.seconds
        is_kept = record["epoch"] in scoring.earlier_kept_epochs(config)
        names = HELD_OUT_SPLITS if is_kept else ["validation"]
        predictions = self._held_out.predict(loop.state.variables, names)
        if not all(np.isfinite(p.logits.max(axis=1)).all() for p in predictions.values()):
            raise DivergenceError.at(record["step"], "The network's output stopped being finite")
        if is_kept and _hosts.is_first():
            self._run.write_predictions(predictions, record["epoch"])
        if validation := predictions.get("validation"):
            scored = scores.score(validation.logits, validation.labels, **schema.binning(config))
            record |= scores.prefixed("validation", scored)
        adapted = loop.adapt()
        self.history.append({**record, **adapted, "seconds": time.perf_counter() - started})
        if not config["keep_best"]:
            self.outcome = adapted
        elif max(self.history, key=self._merit) is self.history[-1]:
            self._best = _devices.to_host(loop.state.variables)
            self.outcome = {"best_epoch": record["epoch"], **adapted}
        if _hosts.is_first():
            self._run.log.write(self.history)

    def _merit(self, record: Json) -> tuple[float, float]:
        by_accuracy = self._config["keep_best"] == "accuracy"
        return by_accuracy * record["validation/accuracy"], -record[
            "validation/negative_log_likelihood"
        ]

    def _save(self, writer: checkpoints.Writer) -> None:
        if _hosts.is_first():
            sums = dataclasses.asdict(self._loop.sums)
            progress = {"history": self.history, "outcome": self.outcome, "sums": sums}
            writer.save(int(self._loop.state.step), self._items(), progress)

    def _save_and_wait(self, writer: checkpoints.Writer) -> None:
        """Every host waits, since one that left would end the first in mid-write."""
        self._save(writer)
        _hosts.on_first(writer.wait)

    def _items(self) -> dict[str, Any]:
        """The model's variables are an item apart, so that they open without the method."""
        state = _devices.to_host(self._loop.state)
        training = {name: x for name, x in vars(state).items() if name not in _MODEL_FIELDS}
        best = {"best": self._best} if self._best else {}
        return {"variables": state.variables, "training": training, **best}
