"""Checks a study's runs, then finishes each in a subprocess.

A crash then ends only its own run, and this process never holds an accelerator.
"""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import psutil
from etils import epath

from calib_jax import experiment
from calib_jax._jax import platforms
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax._utils.text import notify, printable, say, warn
from calib_jax.config import user_modules, user_reads
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.experiment import input_fingerprints, lineage, network_inputs, preflight, provenance
from calib_jax.experiment.assembly import build_data, build_loop, build_schedule
from calib_jax.experiment.composition import build_posthoc
from calib_jax.models.from_config import build_model
from calib_jax.runs.files import RESULTS
from calib_jax.studies.plans import FAILURE_FILE, OTHER_SOURCE, Plan, Run, blaming
from calib_jax.studies.subprocesses import Subprocesses
from calib_jax.training import optimizers, requirements
from calib_jax.training.run_writer import find_run, open_run

_SMALL_NETWORKS = ("small", "compact")
_MEMORY_FACTOR = 4  # a run's peak, over the memory of a process that has only read its data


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
        more = [f"--data_dir={self.data_dir}"] if self.data_dir else []
        more += ["--download_data"] if self.download_data else []
        return [
            run.command(self.output_dir, *more, f"--config.run_name={_name(run)}") for run in runs
        ]

    def run(self, runs: Sequence[Run], parallel: int | None = None) -> dict[str, str]:
        """Takes `parallel` runs at a time. Returns the cause of each failure, by folder."""
        if Plan.exists(root := storage.absolute(self.output_dir)):
            Plan.load(root)  # refuses another tool's study.json before the slow checks
        done = {run.folder for run in self.plan.runs if self._is_done(run)}
        waiting = [run for run in runs if run.folder not in done]
        unchecked = [run for run in runs if run.folder not in done or self._has_moved(run)]
        count = 1
        if unchecked:
            with Subprocesses(self.set_up) as checker:
                checker.start("the checks", partial(self._check, unchecked))
                count, cause = checker.wait()[1]
            if cause:
                raise InputError(cause)
        self._save_plan()
        say(f"{len(runs) - len(waiting)} of {len(runs)} runs have finished already.")
        if (count := min(parallel or count, len(waiting))) > 1:
            say(f"{count} runs go side by side, and each one's output is shown when it ends.")
        failed = {}
        for folder, cause in self._finish_all(waiting, count):
            notify(f"{folder} failed: {cause}")
            note = storage.absolute(self.output_dir) / folder / FAILURE_FILE
            storage.write_atomically(note, f"{cause}\n".encode(errors="backslashreplace"))
            failed[folder] = printable(cause)
        return failed

    def _finish_all(self, runs: Sequence[Run], count: int) -> Iterator[tuple[str, str]]:
        """Starts each run after those that it needs. Yields each folder that fails, and why."""
        waiting = {run.folder: run for run in runs}
        with Subprocesses(self.set_up, count) as processes:
            while waiting or processes.running:
                unfinished = {*waiting, *processes.running}
                run = next((x for x in waiting.values() if unfinished.isdisjoint(x.needs)), None)
                if run and processes.has_room:
                    folder = waiting.pop(run.folder).folder
                    say(f"\nRun {len(runs) - len(waiting)} of {len(runs)}: {folder}")
                    (self._folder(run) / FAILURE_FILE).unlink(missing_ok=True)
                    if not (cause := self._lacking(run)):
                        processes.start(folder, partial(self._finish, run))
                else:
                    folder, (_, cause) = processes.wait()
                if cause:
                    yield folder, cause

    def _folder(self, run: Run) -> epath.Path:
        return storage.absolute(self.output_dir) / run.folder

    def _config(self, run: Run) -> Json:
        return run.config_in(storage.absolute(self.output_dir), find_run(self._folder(run)))

    def _lacking(self, run: Run) -> str | None:
        """Why the run can't start yet, if it can't."""
        for folder in run.needs:
            needed = find_run(storage.absolute(self.output_dir) / folder)
            if not (needed and needed.is_finished):
                return f"It needs the run {folder}, which hasn't finished."
        return None

    def _is_done(self, run: Run) -> bool:
        if not (stored := find_run(self._folder(run))):
            return False
        if run.has_other_source(storage.absolute(self.output_dir), stored):
            raise InputError(f"{run.folder}: {OTHER_SOURCE}")
        config = freeze(self._config(run))
        advice = "rename the variant" if stored.is_finished else "delete this unfinished run"
        remedy = f"Choose another `output_dir`, or {advice}."
        preflight.require_same_training(stored, config, remedy)
        if not stored.is_finished:
            return False
        warn(provenance.change_warnings(stored, config))
        results = stored.results
        scoring_code = user_modules.fingerprints(config.evaluation.references())
        changed = [
            f"The code of {x}" for x in user_modules.changed(results.user_code, scoring_code)
        ]
        changed += input_fingerprints.changed(results.user_inputs)
        warn(f"{change} has changed, so {run.folder} is scored again." for change in changed)
        return not changed and freeze(stored.config).scoring_sections() == config.scoring_sections()

    def _has_moved(self, run: Run) -> bool:
        """Whether `data_dir` is new, so that the data there must be checked against the run."""
        return preflight.names_other_data(open_run(self._folder(run)), self.data_dir)

    def _save_plan(self) -> None:
        root = storage.absolute(self.output_dir)
        # The tasks of a SLURM array all write it.
        with storage.locked(root / ".lock") if storage.is_local(root) else contextlib.nullcontext():
            plan, earlier = self.plan, Plan.load(root) if Plan.exists(root) else self.plan
            if dropped := {run.folder for run in earlier.runs} - {run.folder for run in plan.runs}:
                count = f"{len(dropped)} runs of the last sweep here aren't in this study."
                warn([f"{count} Their folders stay, but its table leaves them out."])
            if any((root / run.folder / RESULTS).exists() for run in earlier.runs):
                plan = plan._replace(study=plan.study.after(earlier.study))
            plan.save(root)

    def _check_configs(self) -> None:
        for run in self.plan.runs:
            with blaming(run.setting, run.variant):
                config = freeze(run.config)
                if run.needs:  # its parts may open those runs, so it is checked when it starts
                    if run.source and run.needs == [run.source]:
                        build_posthoc(config)
                    continue
                preflight.checked_method(config)
                build_model(config.model, num_classes=2)
                optimizers.build_optimizer(config.optimizer, build_schedule(config, 1000))

    def _check(self, runs: Sequence[Run]) -> int:
        """Also reads each data set once, for the mistakes that only it or the devices show.

        Returns how many of the runs can go side by side.
        """
        self._check_configs()
        by_data, tried = dict[str, list[Run]](), set()
        counts = []
        for run in (run for run in runs if not run.needs):
            with blaming(run.setting, run.variant):
                by_data.setdefault(self._data_key(run), []).append(run)
        for sharing in by_data.values():
            data = None
            for run in sharing:
                with blaming(run.setting, run.variant):
                    data = data or self._prepare_data(run)
                    if (row := (run.setting, run.variant, str(run.swept))) not in tried:
                        tried.add(row)
                        self._try(run, freeze(run.config), data)
            counts.append(_best_count(runs))
        return min(counts, default=1)

    def _data_key(self, run: Run) -> str:
        """Runs with equal keys have the same data."""
        before = stored.dataset if (stored := find_run(self._folder(run))) else None
        view = network_inputs.view(freeze(run.config), None, before)
        sources = [run.config["init_from"], *input_fingerprints.named_in(run.config["method"])]
        return json.dumps([run.config["data"], repr(before), view, sources], sort_keys=True)

    def _prepare_data(self, run: Run) -> RunData:
        config, stored = freeze(run.config), find_run(self._folder(run))
        if stored:
            inherited = lineage.inherited_by(stored)
        else:
            with user_reads.recording() as opened:
                origins = provenance.Provenance(config, self._folder(run), opened)
                inherited = lineage.Lineage(None, self.data_dir).seen_by(origins.earlier_runs())
        return build_data(config, stored, inherited, None, None, self.data_dir, self.download_data)

    def _try(self, run: Run, config: Config, data: RunData) -> None:
        stored, method = find_run(self._folder(run)), preflight.checked_method(config)
        requirements.require_even_shards(config, method, data.mesh.size)
        parts = preflight.Parts(config, method, None, data, stored)
        if self.plan.study.variants[run.variant].select and "validation" not in data.splits:
            raise InputError("Selection needs a validation set. Raise data.validation_size.")
        if config.on_epoch:
            user_modules.resolve_function("on_epoch", config.on_epoch)
        # It takes seconds, so only where users' code or a file of weights can be at fault.
        loads_weights = config.init_from or config.model.arguments.get("pretrained")
        if not config.probe.enabled and (loads_weights or any(config.training_references())):
            build_loop(config, method, parts.held_out, parts.dataset, is_fresh=not stored)

    def _finish(self, run: Run) -> None:
        folder, config = self._folder(run), self._config(run) | {"run_name": _name(run)}
        data: Any = {"data_dir": self.data_dir, "download_data": self.download_data}
        if (stored := find_run(folder)) and stored.is_finished:  # with other evaluation keys
            experiment.evaluate_run(folder, config, **data)
        elif run.source:
            experiment.score(storage.absolute(self.output_dir) / run.source, folder, config, **data)
        else:
            experiment.train(config, folder, **data)


def _name(run: Run) -> str:
    """What a tracker's hook is told that the run is called."""
    return f"{name}/{run.folder}" if (name := run.config["run_name"]) else run.folder


def _best_count(runs: Sequence[Run]) -> int:
    """How many runs to take side by side. Call it in the process that has read their data.

    Large networks keep every core busy alone, and their memory is unknown, so they go one by one.
    """
    are_small = all(run.config["model"]["name"] in _SMALL_NETWORKS for run in runs)
    if not are_small or jax.default_backend() != "cpu":
        return 1
    memory_of_a_run = _MEMORY_FACTOR * psutil.Process().memory_info().rss
    return max(1, min(platforms.num_cores(), psutil.virtual_memory().available // memory_of_a_run))
