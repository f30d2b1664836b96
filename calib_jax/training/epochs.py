"""Takes a run through its epochs, from its start or from its last checkpoint."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_jax._jax import multihost, placement
from calib_jax._utils.storage import Json
from calib_jax.config.sections import TrainingConfig
from calib_jax.errors import DivergenceError, Stopped
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.models.forward_pass import Variables
from calib_jax.predictions.record import Predictions
from calib_jax.runs.files import HELD_OUT_SPLITS
from calib_jax.runs.scoring import Scorer, prefixed
from calib_jax.training import checkpoints, log
from calib_jax.training.final_passes import Finisher
from calib_jax.training.loop import EpochSums, Loop
from calib_jax.training.progress import Progress, epoch_line
from calib_jax.training.run_writer import RunWriter

_ALWAYS_SAVED = ("step", "num_steps", "seed", "optimizer_state", "method_state")
_SAVED_IF_USED = ("method_params", "method_optimizer_state")


class Epochs:
    """The loop, with the validation, logs, checkpoints and stops around it.

    Attributes:
      history: a record for each finished epoch.
      outcome: what the results keep of the last epoch, or of the best.
    """

    def __init__(
        self,
        config: TrainingConfig,
        loop: Loop,
        held_out: HeldOut,
        scorer: Scorer,
        run: RunWriter,
        callback: Callable[[Json], Any],
        *,
        kept_epochs: range,
        is_swa: bool,
    ):
        """The predictions after each of `kept_epochs` are saved."""
        self._config, self._loop, self._held_out, self._run = config, loop, held_out, run
        self._scorer, self._callback, self._kept_epochs = scorer, callback, kept_epochs
        self._finisher = Finisher(loop, held_out, is_swa=is_swa)
        self.history: list[Json] = []
        self.outcome: Json = {}
        self._best = placement.to_host(loop.state.variables) if config.keep_best else None

    @property
    def variables(self) -> Variables:
        """The variables that the run's results describe."""
        mesh = self._held_out.data.mesh
        return placement.replicate(self._best, mesh) if self._best else self._current_variables

    @property
    def step(self) -> int:
        return int(self._loop.state.step)

    def predictions(self) -> dict[str, Predictions]:
        return self._held_out.predict(self.variables)

    def resume(self) -> None:
        items = self._checkpoint_items()

        def read() -> Json:
            restored, progress = checkpoints.restore_newest_valid(self._run.checkpoints, items)
            items.update(restored)
            return progress

        if progress := multihost.on_first(read):
            items = multihost.arrays_of_first(items)
            state = self._loop.state.with_variables(items["variables"])
            averaged = items.get("averaged")
            self._loop.set_state(state.replace(**items["training"], averaged_variables=averaged))
            self._loop.sums, self._best = EpochSums(**progress["sums"]), items.get("best")
            self.history, self.outcome = progress["history"], progress["outcome"]
        log.write(self._run.path, self.history)
        multihost.say(f"Resuming from step {self.step}")

    def train(self) -> None:
        """Trains the remaining epochs, and saves the final checkpoint."""
        seconds = self._config.checkpoint_seconds if multihost.is_first() else None
        with (
            checkpoints.Writer(self._run.checkpoints, seconds) as writer,
            contextlib.closing(Progress(int(self._loop.state.num_steps), self.step)) as progress,
        ):
            try:
                while len(self.history) < self._config.num_epochs:
                    self._run_epoch(writer, progress)
            except Stopped:
                self._save_and_wait(writer)
                raise
            finally:
                self._loop.source.close()
            self._save_and_wait(writer)

    @property
    def _current_variables(self) -> Variables:
        return self._loop.state.averaged_variables or self._loop.state.variables

    def _run_epoch(self, writer: checkpoints.Writer, progress: Progress) -> None:
        """Trains until the epoch ends, a checkpoint is due or a stop is requested."""
        stop = self._held_out.stop
        record = self._loop.train_epoch(progress.advance, lambda: stop.poll() or writer.is_due())
        # A step has one checkpoint, and the last step's must come after its epoch's end.
        is_last = record is not None and len(self.history) + 1 == self._config.num_epochs
        with stop.held(is_last):
            stop.raise_if_agreed()
            if writer.is_due() and not is_last:
                self._save(writer)
            if record:
                self._end_epoch({"epoch": len(self.history) + 1, **record})
                progress.write(epoch_line(self.history[-1], self._config.num_epochs))
                self._call_back(writer)

    def _end_epoch(self, record: Json) -> None:
        """Validates and adapts. No state changes before the last pass, so any may be stopped."""
        started = time.perf_counter() - self._loop.sums.seconds
        is_kept = record["epoch"] in self._kept_epochs
        splits = HELD_OUT_SPLITS if is_kept else ["validation"]
        is_last = record["epoch"] == self._config.num_epochs
        may_be_reported = is_kept or is_last or self._config.keep_best
        finished = self._finisher.finish(self._current_variables) if may_be_reported else None
        predictions = self._held_out.predict(finished or self._current_variables, splits)
        if not all(np.isfinite(p.logits.max(axis=1)).all() for p in predictions.values()):
            raise DivergenceError.at(record["step"], "The network's output stopped being finite")
        if is_kept:
            self._run.write_predictions(predictions, record["epoch"])
        if validation := predictions.get("validation"):
            record |= prefixed(
                "validation", self._scorer.score(validation.logits, validation.labels)
            )
        adapted = self._loop.adapt()
        if finished and is_last:
            self._keep_finished(finished)
        self.history.append({**record, **adapted, "seconds": time.perf_counter() - started})
        if not self._config.keep_best:
            self.outcome = adapted
        elif max(self.history, key=self._merit) is self.history[-1]:
            self._best = placement.to_host(finished or self._current_variables)
            self.outcome = {"best_epoch": record["epoch"], **adapted}
        log.write(self._run.path, self.history)

    def _keep_finished(self, variables: Variables) -> None:
        """Puts the finished weights into the state, for the final checkpoint."""
        state = self._loop.state
        if state.averaged_variables:
            state = state.replace(averaged_variables=variables)
            variables = self._finisher.finish(state.variables, is_average=False) or state.variables
        self._loop.state = state.with_variables(variables)

    def _call_back(self, writer: checkpoints.Writer) -> None:
        try:
            if multihost.is_first():
                with multihost.together(False):
                    self._callback(copy.deepcopy(self.history[-1]))
        except BaseException:  # a callback may well end the run on purpose
            self._save(writer)
            raise

    def _merit(self, record: Json) -> tuple[float, float]:
        accuracy = record["validation/accuracy"] if self._config.keep_best == "accuracy" else 0
        return accuracy, -record["validation/negative_log_likelihood"]

    def _save(self, writer: checkpoints.Writer) -> None:
        if multihost.is_first():
            sums = dataclasses.asdict(self._loop.sums)
            progress = {"history": self.history, "outcome": self.outcome, "sums": sums}
            writer.save(self.step, self._checkpoint_items(), progress)

    def _save_and_wait(self, writer: checkpoints.Writer) -> None:
        """Every host waits, since one that left would end the first in mid-write."""
        self._save(writer)
        multihost.on_first(writer.wait)

    def _checkpoint_items(self) -> dict[str, Any]:
        """Each set of variables is an item of its own, so that it opens without the method."""
        state = placement.to_host(self._loop.state)
        names = _ALWAYS_SAVED + (() if state.method_params is None else _SAVED_IF_USED)
        optional = {"best": self._best, "averaged": state.averaged_variables}
        return {
            "variables": state.variables,
            "training": {name: getattr(state, name) for name in names},
            **{name: variables for name, variables in optional.items() if variables},
        }
