"""A run's files. Only the first host touches them, and the others are sent what it reads."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.predictions.record import Predictions
from calib_jax.runs import first_release, prediction_files
from calib_jax.runs.log import Log
from calib_jax.runs.results import PROVENANCE, Results

HELD_OUT_SPLITS = ("validation", "calibration", "test")
# What config.json holds beside the config's keys.
RECORDS = (
    "dataset",
    "versions",
    "devices",
    "user_code",
    "user_inputs",
    "starting_weights",
    "warnings",
)
_DATASET_KEYS = "name class_names input_shape input_dtype preprocessing mean std sizes.train"
_REQUIRED_CONFIG = (
    *("seed", "num_epochs", "batch_size", "dtype", "keep_best", "optimizer", "schedule"),
    *(
        "method.name",
        "model.name",
        "data.name",
        "devices.platform",
        "devices.count",
        "devices.kind",
    ),
    *(f"evaluation.{x}" for x in ("num_bins", "threshold", "temperature_objective", "last_epochs")),
    *(f"dataset.{key}" for key in [*_DATASET_KEYS.split(), "fingerprints", "data_dir"]),
)
_CHECKPOINT_ITEMS = {"last": "variables", "best": "best", "averaged": "averaged"}


class RunDirectory:
    """Under `_hosts.together`, every host must call its methods in the same order."""

    def __init__(self, path: epath.PathLike):
        self.path = storage.absolute(path)  # as Orbax needs it
        self.checkpoints = self.path / "checkpoints"
        self.report = self.path / "report.html"
        self.log = Log(self.path)
        self._config = self.path / "config.json"
        self._history = self.path / "history.json"
        self._results = self.path / "results.json"
        self._predictions = self.path / "predictions"

    @multihost.first_host_only
    def exists(self) -> bool:
        return self._config.exists()

    @multihost.first_host_only
    def is_finished(self) -> bool:
        return self._results.exists()

    @multihost.first_host_only
    def require_unused(self) -> None:
        ours = (self._config, self._results, self.report, self.checkpoints, self._predictions)
        for path in (*ours, self._history, self.log.lines, self.log.summaries):
            if path.exists():
                raise InputError(
                    f"{self.path} already holds a run's {path.name} or another tool's, which is "
                    "never overwritten. Choose another --output_dir."
                )

    @contextlib.contextmanager
    def create(self, config: Json, history: Json) -> Iterator[None]:
        """Makes the directory, and holds its lock."""
        with self.locked():
            self.require_unused()
            files = {self._history: _encode(history), self._config: _encode(config)}
            multihost.on_first(lambda: storage.write_together(files))
            yield

    def rewrite_config(self, config: Json) -> None:
        """Updates the `RECORDS` of an unfinished run. Only the first host calls this."""
        storage.write_atomically(self._config, _encode(config))

    @multihost.first_host_only
    def read_history(self) -> Json:
        """The examples that the run has seen. It is empty for a run of an earlier release."""
        if not self._history.exists():
            return {}
        history = storage.from_json(self._history.read_bytes(), self._history)
        storage.require_keys(history, ["own.trained", "inherited"], self._history)
        return history

    @multihost.first_host_only
    def add_missing_history(self, history: Callable[[], Json]) -> None:
        if not self._history.exists():
            storage.write_atomically(self._history, _encode(history()))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other launches out of a local directory. Everything that writes holds this lock."""
        with contextlib.ExitStack() as stack:
            multihost.on_first(lambda: self._lock(stack))
            yield

    @multihost.first_host_only
    def read_config(self) -> Json:
        """The config and the `RECORDS`. A finished run's results have the last word on scoring."""
        config = self._read_config_file()
        return config | self.read_results().config if self.is_finished() else config

    def read_results(self) -> Results:
        return Results.from_json(self._read_results_file(), self._results)

    def publish(
        self, config: Json, results: Results, report: bytes, predictions: Mapping[str, Predictions]
    ) -> None:
        """Stores the results. Only the first host calls this.

        Replacing results.json is the one step that counts: it marks the run as finished, and holds
        the settings that made it. config.json then gets a copy of those. Saved predictions are
        replaced only if they came from another number of dropout samples.
        """
        files = {
            self.predictions_file(split): prediction_files.encode(fresh)
            for split, fresh in predictions.items()
            if split not in self.saved_splits()
            or self.load_predictions(split).num_samples != fresh.num_samples
        }
        files |= {self.report: report, self._results: _encode(results.to_json())}
        storage.write_together(files | {self._config: _encode(config)})

    def predictions_file(self, name: str, epoch: int | None = None) -> epath.Path:
        """The file of the final predictions, or of those after an earlier epoch."""
        folder = self._predictions if epoch is None else self._predictions / f"epoch_{epoch}"
        return folder / f"{name}.npz"

    def write_predictions(
        self, predictions: Mapping[str, Predictions], epoch: int | None = None
    ) -> None:
        for name, predicted in predictions.items() if multihost.is_first() else ():
            path = self.predictions_file(name, epoch)
            storage.write_atomically(path, prediction_files.encode(predicted))

    def load_predictions(self, split: str, epoch: int | None = None) -> Predictions:
        """The saved predictions as they are. Only the first host calls this."""
        if not (file := self.predictions_file(split, epoch)).exists():
            raise InputError(f"The run in {self.path} has no {split} predictions.")
        return prediction_files.load(file, f"{self.path} ({split} split)")

    def read_predictions(self, split: str, epoch: int | None = None) -> Predictions:
        """As `load_predictions`, but only those that the finished run's results describe."""
        samples = self.read_results().config.get("inference", {}).get("samples", 1)
        if (predictions := self.load_predictions(split, epoch)).num_samples != samples:
            raise InputError(
                f"The run in {self.path} was stopped while it stored new predictions, so they "
                "don't match its results. Score it again with --eval_only."
            )
        return predictions

    def saved_splits(self) -> list[str]:
        return [split for split in HELD_OUT_SPLITS if self.predictions_file(split).exists()]

    def final_step(self) -> int:
        config = self.read_config()
        return config["num_epochs"] * (config["dataset"]["sizes"]["train"] // config["batch_size"])

    def model_fingerprint(self) -> str:
        """A digest of a finished run's weights and temperature, from the checkpoint's checksums."""
        about = self.checkpoints / str(self.final_step()) / "about" / "metadata"
        checksums = storage.from_json(about.read_bytes(), about)["checksums"]
        parts = [checksums.get(item) for item in _CHECKPOINT_ITEMS.values()]
        if (temperature := self.read_results().values.get("temperature")) is not None:
            parts.append(f"{temperature:.3g}")  # scoring on other hardware changes the last digits
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def read_weights(self, weights: str, shapes: Any) -> Any:
        """A finished run's "last", "best" or "averaged" variables, as NumPy arrays on every host.

        `shapes` is what they must look like. With None, call this on the first host alone.
        """
        from calib_jax.runs import checkpoints  # Orbax is slow to import

        # Never an earlier checkpoint: the temperature and the results belong to the last.
        step, item = self.final_step(), _CHECKPOINT_ITEMS[weights]
        items = {item: jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)}
        multihost.on_first(
            lambda: items.update(checkpoints.restore(self.checkpoints, step, items)[0])
        )
        return items[item] if shapes is None else multihost.arrays_of_first(items[item])

    def _read_config_file(self) -> Json:
        if not self._config.exists():
            raise InputError(
                f"{self.path} is not a run directory: it has no config.json. Give the "
                "--output_dir of a finished run."
            )
        config = storage.from_json(self._config.read_bytes(), self._config)
        storage.require_keys(config, _REQUIRED_CONFIG, self._config)
        return config

    @multihost.first_host_only
    def _read_results_file(self) -> Json:
        config = self._read_config_file()
        if not self._results.exists():
            raise InputError(
                f"The run in {self.path} didn't finish: it has no results.json. Run its command "
                "again to resume it."
            )
        stored = storage.from_json(self._results.read_bytes(), self._results)
        splits = config["dataset"]["sizes"].keys() - {"train"}
        required = [f"{split}/{name}" for split in sorted(splits) for name in ("accuracy", "ece")]
        required += ["temperature"] if splits - {"test"} else []
        storage.require_keys(stored, required, self._results)
        if PROVENANCE in stored:
            return stored
        return first_release.with_provenance(stored, config["evaluation"])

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
                "choose another --output_dir."
            ) from error
        except OSError as error:
            raise InputError(
                f"Can't write to the output directory {self.path}: "
                f"{error.strerror or error}. Choose another --output_dir."
            ) from error

    def _require_no_links_out(self) -> None:
        """A run may come from anyone, and writing into it must change nothing elsewhere."""
        inner = self._predictions.iterdir() if self._predictions.is_dir() else []
        folders = [self.checkpoints, self.log.summaries, self._predictions]
        for path in (*folders, *(x for x in inner if x.is_dir()), self.path / ".lock"):
            if not (target := Path(path).resolve()).is_relative_to(Path(self.path).resolve()):
                raise InputError(
                    f"{path} is a link to {target}, and nothing outside a run's directory is "
                    "written. Replace the link with what it points to."
                )


def _encode(record: Json) -> bytes:
    return storage.to_json(record, indent=2).encode()
