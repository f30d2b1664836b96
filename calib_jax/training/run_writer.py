"""Writes a run's files. Only the first host touches them, and the others are sent what it reads.

Under `multihost.together`, every host must make the same calls in the same order.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.predictions.record import Predictions
from calib_jax.runs import files, prediction_files
from calib_jax.runs.results import Results
from calib_jax.runs.stored_run import StoredRun, read_json
from calib_jax.training import log

_FILES = (files.CONFIG, files.RESULTS, files.REPORT, files.HISTORY, files.LOG, files.DETECTOR)
_FOLDERS = (files.CHECKPOINTS, files.PREDICTIONS, files.SUMMARIES)


def open_run(path: epath.PathLike) -> StoredRun:
    """As `StoredRun.open`, on every host."""
    return StoredRun.from_json(path, *multihost.on_first(lambda: read_json(path)))


def find_run(path: epath.PathLike) -> StoredRun | None:
    """As `open_run`, but None if no run has begun there."""
    exists = multihost.on_first((storage.absolute(path) / files.CONFIG).exists)
    return open_run(path) if exists else None


class RunWriter(files.RunFiles):
    """Everything that writes holds the lock, which `create` or `locked` takes."""

    @property
    def checkpoints(self) -> epath.Path:
        return self.path / files.CHECKPOINTS

    @multihost.first_host_only
    def require_unused(self) -> None:
        for name in (*_FILES, *_FOLDERS):
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path} already holds a run's {name} or another tool's, which is never "
                    "overwritten. Choose another `output_dir`."
                )

    @contextlib.contextmanager
    def create(self, run: StoredRun, history: Json) -> Iterator[None]:
        """Makes the directory, and holds its lock."""
        with self.locked():
            self.require_unused()
            multihost.on_first(
                lambda: storage.write_together(self._history(history) | self._config(run))
            )
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other launches out of a local directory."""
        with contextlib.ExitStack() as stack:
            multihost.on_first(lambda: self._lock(stack))
            yield

    def update(self, run: StoredRun) -> None:
        """Rewrites the config.json of an unfinished run. Only the first host calls this."""
        storage.write_together(self._config(run))

    @multihost.first_host_only
    def add_missing_history(self, history: Callable[[], Json]) -> None:
        if not (self.path / files.HISTORY).exists():
            storage.write_together(self._history(history()))

    @multihost.first_host_only
    def has_detector(self) -> bool:
        return (self.path / files.DETECTOR).exists()

    @multihost.first_host_only
    def write_detector(self, content: Callable[[], bytes]) -> None:
        storage.write_atomically(self.path / files.DETECTOR, content())

    @multihost.first_host_only
    def copy_detector(self, source: StoredRun) -> None:
        if (file := source.path / files.DETECTOR).exists():
            self.write_detector(file.read_bytes)

    def write_predictions(
        self, predictions: Mapping[str, Predictions], epoch: int | None = None
    ) -> None:
        if multihost.is_first():
            for name, predicted in predictions.items():
                path = self.predictions_file(name, epoch)
                storage.write_atomically(path, prediction_files.encode(predicted))

    @multihost.first_host_only
    def write_progress(self, results: Results) -> None:
        """Keeps the finished evaluations of an unfinished run."""
        storage.write_atomically(self.path / files.PROGRESS, _encode(results.to_json()))

    def read_progress(self) -> Results | None:
        file = self.path / files.PROGRESS
        if not multihost.on_first(file.exists):
            return None
        newest = files.FORMAT_VERSION
        stored = multihost.on_first(
            lambda: storage.read_versioned(file.read_bytes(), file, newest=newest)
        )
        del stored["format_version"]
        return Results.from_json(stored, [], file)

    def publish(
        self, run: StoredRun, report: bytes, predictions: Mapping[str, Predictions]
    ) -> None:
        """Stores the results. Only the first host calls this.

        Replacing results.json is the one step that counts: it marks the run as finished, and holds
        the settings that made it. config.json then gets a copy of those. Saved predictions are
        replaced only if they came from another number of dropout samples.
        """
        contents = {
            self.predictions_file(split): prediction_files.encode(fresh)
            for split, fresh in predictions.items()
            if split not in self.saved_splits()
            or self.load_predictions(split).num_samples != fresh.num_samples
        }
        contents[self.path / files.REPORT] = report
        contents[self.path / files.RESULTS] = _encode(run.results.to_json())
        contents |= log.of_results(run)
        storage.write_together(contents | self._config(run))
        (self.path / files.PROGRESS).unlink(missing_ok=True)

    def _config(self, run: StoredRun) -> dict[epath.Path, bytes]:
        return {self.path / files.CONFIG: _encode(run.to_json())}

    def _history(self, history: Json) -> dict[epath.Path, bytes]:
        return {self.path / files.HISTORY: storage.to_json(history, indent=2).encode()}

    def _lock(self, stack: contextlib.ExitStack) -> None:
        import filelock

        if not storage.is_local(self.path):
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._require_no_links_out()
            stack.enter_context(storage.locked(self.path / ".lock", wait=False))
        except filelock.Timeout as error:
            raise InputError(
                f"Another launch is using {self.path} right now. Stop it or wait for it, or "
                "choose another `output_dir`."
            ) from error
        except OSError as error:
            raise InputError(
                f"Can't write to the output directory {self.path}: "
                f"{error.strerror or error}. Choose another `output_dir`."
            ) from error

    def _require_no_links_out(self) -> None:
        """A run may come from anyone, and writing into it must change nothing elsewhere."""
        predictions = self.path / files.PREDICTIONS
        inner = [x for x in predictions.iterdir() if x.is_dir()] if predictions.is_dir() else []
        for path in (*(self.path / name for name in _FOLDERS), *inner, self.path / ".lock"):
            if not (target := Path(path).resolve()).is_relative_to(Path(self.path).resolve()):
                raise InputError(
                    f"{path} is a link to {target}, and nothing outside a run's directory is "
                    "written. Replace the link with what it points to."
                )


def _encode(record: Json) -> bytes:
    return storage.to_json(record, indent=2, version=files.FORMAT_VERSION).encode()
