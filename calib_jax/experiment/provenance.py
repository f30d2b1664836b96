"""Records what a run is made from: its config and data, and the code, files and runs it reads."""

import collections
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.config import user_modules, user_reads
from calib_jax.config.sections import Config
from calib_jax.errors import InputError
from calib_jax.experiment import environment, input_fingerprints
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training.run_writer import RunWriter

# Code that caches what it loads opens it for the first run only, so later ones here are told too.
_READ_BEFORE: dict[str, set[str]] = collections.defaultdict(set)


class Provenance:
    """`opened` grows as the user's code runs, since a method may first read a file in its loss."""

    run: StoredRun  # the latest record, from `begin` on

    def __init__(self, config: Config, output_dir: epath.Path, opened: user_reads.Opened):
        self._config, self._output_dir, self._opened = config, output_dir, opened
        self._inputs: Json = {}
        sections = config.method, config.model, config.optimizer, config.schedule
        self._sections = [section.to_dict() for section in sections]
        self._references = [x for x in config.training_references() if x != config.data.name]

    @multihost.first_host_only
    def inputs(self, known: Json | None = None) -> Json:
        """Fingerprints of what the user's factories have read, as it was when first noticed.

        `known` holds those of an earlier launch, whose files may not be opened again.
        """
        if not self._references:
            return {}
        paths = _READ_BEFORE[json.dumps([str(Path.cwd()), self._sections], sort_keys=True)]
        paths |= input_fingerprints.read_by(self._opened)
        paths |= input_fingerprints.read_by(user_modules.opened_on_import(self._references))
        sections = [{k: x for k, x in s.items() if k != "pretrained"} for s in self._sections]
        paths = paths.union(input_fingerprints.named_in(sections))
        self._inputs |= input_fingerprints.fingerprints(paths - self._inputs.keys())
        return {
            path: digest
            for path, digest in (self._inputs | (known or {})).items()
            if path not in self._opened.written and not Path(path).is_relative_to(self._output_dir)
        }

    @multihost.first_host_only
    def earlier_runs(self, known: Json | None = None) -> list[str]:
        """The runs that this one learns from."""
        first = [self._config.init_from] if self._config.init_from else []
        return first + [path for path in self.inputs(known) if input_fingerprints.is_run(path)]

    @multihost.first_host_only
    def _starting_weights(self) -> Json:
        source = self._config.init_from or self._config.model.arguments.get("pretrained")
        paths = [str(storage.absolute(source))] if isinstance(source, str) else []
        return input_fingerprints.fingerprints(paths)

    @multihost.first_host_only
    def require_unchanged(self, run: StoredRun, has_checkpoint: bool) -> None:
        """Refuses to resume with other inputs. After a checkpoint, starting weights don't count."""
        pairs = [(run.user_inputs, self.inputs())]
        if not has_checkpoint:
            pairs.append((run.starting_weights, self._starting_weights()))
        for before, now in pairs:
            paths = input_fingerprints.changed(before)
            if set(before.values()) - set(now.values()):  # another path may have taken one's place
                paths += [path for path, digest in now.items() if digest not in before.values()]
            if paths:
                raise InputError(
                    f"The run in {self._output_dir} reads {listed(sorted(set(paths)))}, which has "
                    "changed since it began. Put back what it began with, or choose another "
                    "`output_dir`."
                )

    def begin(self, dataset: DataRecord, stored: StoredRun | None) -> None:
        """Makes this launch's record. A run resumed with edited code lists both versions."""
        code = user_modules.fingerprints(self._config.training_references())
        launch = {"config": self._config.to_dict(), "dataset": dataset, **environment.describe()}
        if not stored:
            launch |= {"starting_weights": self._starting_weights(), "user_inputs": self.inputs()}
            stored = StoredRun(path=self._output_dir, user_code=code, **launch)
        began_with = stored.user_code or code
        for reference in user_modules.changed(began_with, code):
            edited = {f"{file} (resumed as {x})": x for file, x in code[reference].items()}
            began_with = began_with | {reference: began_with[reference] | edited}
        self.run = stored.replace(user_code=began_with, **launch)

    @multihost.together(False)
    def update(self, writer: RunWriter, warnings: Sequence[str]) -> None:
        """Stores what has come up, so that it survives a kill. Only the first host does so."""
        if not multihost.is_first():
            return
        latest = self.run.with_warnings(warnings)
        if latest.tracks_inputs:
            latest = latest.replace(user_inputs=self.inputs(latest.user_inputs))
        if latest != self.run:
            self.run = latest
            writer.update(latest)


def change_warnings(run: StoredRun, config: Config) -> Iterator[str]:
    current = user_modules.fingerprints(config.training_references())
    changes = [f"The code of {x}" for x in user_modules.changed(run.user_code, current)]
    if run.is_finished:  # an unfinished run is refused instead
        changes += multihost.on_first(lambda: input_fingerprints.changed(run.user_inputs))
    for change in changes:
        yield (
            f"{change} has changed since the run in {run.path} began. To train with the new "
            "version from the start, choose another `output_dir`."
        )
