"""Checks a study's runs, then takes each to its end in a process of its own.

So a crash ends only its own run, and this process never holds an accelerator.
"""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import filelock
from etils import epath

from calib_jax import _devices, _files, experiment
from calib_jax._text import printable
from calib_jax.data.order import TrainingOrder
from calib_jax.errors import DivergenceError, InputError, Stopped
from calib_jax.experiment import agreement, building, extras, factories, running, schema
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.run_data import RunData
from calib_jax.runs.directory import RunDirectory
from calib_jax.studies.planning import Plan, Run, blaming
from calib_jax.training.preemption import StopRequest

FAILURE_FILE = "failure.txt"


@dataclasses.dataclass(frozen=True)
class Sweep:
    """`set_up` is called first in each new process."""

    plan: Plan
    output_dir: str
    data_dir: str | None
    download_data: bool
    set_up: Callable[[], None]

    def commands(self, runs: Sequence[Run]) -> list[str]:
        self._check_configs()
        more = [f"--data_dir={self.data_dir}"] * bool(self.data_dir)
        more += ["--download_data"] * self.download_data
        return [run.command(self.output_dir, *more) for run in runs]

    def run(self, runs: Sequence[Run]) -> dict[str, str]:
        """Returns the cause of each failure, by folder."""
        done = {run.folder for run in self.plan.runs if self._is_done(run)}
        waiting = [run for run in runs if run.folder not in done]
        unchecked = [run for run in runs if run.folder not in done or self._has_moved(run)]
        if unchecked and (cause := self._apart(self._check, unchecked)):
            raise InputError(cause)
        self._save_plan()
        print(f"{len(runs) - len(waiting)} of {len(runs)} runs have finished already.", flush=True)
        failed = {}
        for number, run in enumerate(waiting, 1):
            print(f"\nRun {number} of {len(waiting)}: {run.folder}", flush=True)
            note = self._directory(run).path / FAILURE_FILE
            note.unlink(missing_ok=True)
            if cause := self._apart(self._finish, run):
                print(f"{run.folder} failed: {cause}", file=sys.stderr, flush=True)
                _files.write_atomically(note, f"{cause}\n".encode(errors="backslashreplace"))
                failed[run.folder] = printable(cause)
        return failed

    def _directory(self, run: Run) -> RunDirectory:
        return RunDirectory(epath.Path(self.output_dir) / run.folder)

    def _is_done(self, run: Run) -> bool:
        directory = self._directory(run)
        if not directory.exists():
            return False
        stored = schema.without_records(directory.read_config())
        if differences := schema.training_differences(stored, run.config):
            advice = (
                "rename the variant" if directory.is_finished() else "delete this unfinished run"
            )
            raise InputError(
                f"{directory.path} already holds a run with other settings: "
                f"{'; '.join(differences)}. Choose another --output_dir, or {advice}."
            )
        return directory.is_finished() and stored["evaluation"] == run.config["evaluation"]

    def _has_moved(self, run: Run) -> bool:
        """If so, the run stands only once the data in the new place has proved the same."""
        return running.names_other_data(self._directory(run).read_config(), self.data_dir)

    def _save_plan(self) -> None:
        root = _files.absolute(self.output_dir)
        # The tasks of a SLURM array all write it.
        lock = filelock.FileLock(root / ".lock") if _files.is_local(root) else None
        with lock or contextlib.nullcontext():
            earlier = Plan.load(root).runs if Plan.exists(root) else []
            if dropped := {run.folder for run in earlier} - {run.folder for run in self.plan.runs}:
                print(
                    f"warning: {len(dropped)} runs of the last sweep here aren't in this study. "
                    "Their folders stay, but its table leaves them out.",
                    file=sys.stderr,
                )
            self.plan.save(root)

    def _check_configs(self) -> None:
        for run in self.plan.runs:
            with blaming(run.setting, run.variant):
                building.build_method(run.config, None)
                factories.build("model", run.config["model"], num_classes=2)
                factories.build("optimizer", run.config["optimizer"], learning_rate=lambda _: 0.1)

    def _check(self, runs: Sequence[Run]) -> None:
        """Also reads each data set once, for the mistakes that only it or the devices show."""
        self._check_configs()
        mesh, by_data, tried = _devices.all_devices(), dict[str, list[Run]](), set()
        for run in runs:
            key = json.dumps([run.config["data"], self._data_before(run)], sort_keys=True)
            by_data.setdefault(key, []).append(run)
        for sharing in by_data.values():
            data = None
            for run in sharing:
                with blaming(run.setting, run.variant):
                    data = data or RunData(
                        run.config,
                        mesh,
                        None,
                        self.data_dir,
                        self.download_data,
                        self._data_before(run),
                    )
                    if (directory := self._directory(run)).exists():
                        agreement.require_same_data(data, directory.read_config(), directory)
                    if (run.setting, run.variant, str(run.swept)) not in tried:
                        tried.add((run.setting, run.variant, str(run.swept)))
                        self._try(run, data)

    def _data_before(self, run: Run) -> _files.Json | None:
        """What an existing run says of its data, whose splits and scaling it keeps."""
        directory = self._directory(run)
        return directory.read_config()["dataset"] if directory.exists() else None

    def _try(self, run: Run, data: RunData) -> None:
        config = run.config
        method = building.build_method(config, None)
        building.require_even_shares(config, method, data.mesh)
        building.require_validation(config, method, data)
        if self.plan.study["variants"][run.variant]["select"] and "validation" not in data.splits:
            raise InputError("Selection needs a validation set. Raise data.validation_size.")
        TrainingOrder(data.splits["train"].labels, batch_size=config["batch_size"], seed=0)
        extras.plan(config, data)
        model = building.build_model(config, data.description, None)
        names = [str(value) for key, value in schema.flatten(config) if key.endswith(".name")]
        # It takes seconds, so only where users' code or a file of weights can be at fault.
        if config["model"].get("pretrained") or any(":" in name for name in names):
            building.build_loop(config, method, HeldOut(model, data, 1, StopRequest()))

    def _finish(self, run: Run) -> None:
        directory = self._directory(run)
        data: Any = {"data_dir": self.data_dir, "download_data": self.download_data}
        if directory.is_finished():  # with other evaluation keys
            experiment.evaluate_run(directory.path, run.config, **data)
        else:
            experiment.train(run.config, directory.path, **data)

    def _apart(self, work: Callable[[Any], None], argument: Any) -> str | None:
        """Calls `work` in a new process. Returns the cause if it fails."""
        context = multiprocessing.get_context("spawn")
        outcomes, sender = context.Pipe(duplex=False)
        child = context.Process(target=_attempt, args=(self.set_up, work, argument, sender))
        child.start()
        sender.close()
        received = []

        def pass_on(number: int, frame: Any) -> None:
            received.append(number)
            child.terminate()

        before = {x: signal.signal(x, pass_on) for x in (signal.SIGINT, signal.SIGTERM)}
        try:
            child.join()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if received:
            raise Stopped(received[0])
        if child.exitcode == 0:
            return None
        with contextlib.suppress(EOFError):
            if outcomes.poll():
                return outcomes.recv()
        return f"Its process ended with status {child.exitcode}. With -9, memory may have run out."


def _attempt(
    set_up: Callable[[], None], work: Callable[[Any], None], argument: Any, outcomes: Connection
) -> None:
    def stop_with_the_sweep() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_the_sweep, daemon=True).start()
    try:
        set_up()
        work(argument)
        return
    except KeyboardInterrupt:
        cause = "A signal stopped it."
    except (InputError, DivergenceError, OSError) as error:
        cause = str(error)
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
    with contextlib.suppress(BrokenPipeError):
        outcomes.send(cause[:2000])  # short enough never to wait for the reader
    sys.exit(1)
