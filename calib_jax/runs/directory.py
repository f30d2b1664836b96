"""Names the files of a run, and reads and writes them through `etils.epath`."""

import contextlib
import math
from collections.abc import Iterator, Mapping

from etils import epath

from calib_jax import _files
from calib_jax._files import Json
from calib_jax.errors import InputError
from calib_jax.runs.log import Log
from calib_jax.runs.predictions import Predictions

HELD_OUT_SPLITS = ("validation", "calibration", "test")


class RunDirectory:
    def __init__(self, path: epath.PathLike):
        # Orbax needs an absolute path.
        self.path = _files.absolute(path)
        self.checkpoints = self.path / "checkpoints"
        self.report = self.path / "report.html"
        self.log = Log(self.path)
        self._config = self.path / "config.json"
        self._results = self.path / "results.json"
        self._predictions = self.path / "predictions"

    def exists(self) -> bool:
        return self._config.exists()

    def is_finished(self) -> bool:
        return self._results.exists()

    def require_unused(self) -> None:
        ours = (self._config, self._results, self.report, self.checkpoints, self._predictions)
        for path in (*ours, self.log.lines, self.log.summaries):
            if path.exists():
                raise InputError(
                    f"{self.path} already holds a run's {path.name}, and runs are never "
                    "overwritten. Choose another --output_dir."
                )

    @contextlib.contextmanager
    def create(self, config: Json) -> Iterator[None]:
        """Makes the directory, and holds its lock."""
        with self.locked():
            self.require_unused()
            self.write_config(config)
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other launches out of a local directory. The lock dies with its process."""
        import filelock

        with contextlib.ExitStack() as stack:
            try:
                if _files.is_local(self.path):
                    self.path.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(_files.locked(self.path / ".lock", wait=False))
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
            yield

    def write_config(self, config: Json) -> None:
        _files.write_atomically(self._config, _files.to_json(config, indent=2).encode())

    def read_config(self) -> Json:
        if not self._config.exists():
            raise InputError(
                f"{self.path} is not a run directory: it has no config.json. Give the "
                "--output_dir of a finished run."
            )
        return _files.from_json(self._config.read_bytes(), self._config)

    def write_predictions(
        self, predictions: Mapping[str, Predictions], epoch: int | None = None
    ) -> None:
        """Saves the final predictions, or those of an earlier epoch."""
        for split, predicted in predictions.items():
            predicted.save(self.predictions_file(split, epoch))

    def read_predictions(self) -> dict[str, Predictions]:
        paths = {split: self.predictions_file(split) for split in HELD_OUT_SPLITS}
        return {split: Predictions.load(path) for split, path in paths.items() if path.exists()}

    def write_results(self, results: Json) -> None:
        _files.write_atomically(self._results, _files.to_json(results, indent=2).encode())

    def read_results(self) -> Json:
        """The results, with NaN where the file has null."""
        if not self._results.exists():
            raise InputError(
                f"The run in {self.path} didn't finish: it has no results.json. Run its command "
                "again to resume it."
            )
        results = _files.from_json(self._results.read_bytes(), self._results)
        return {key: math.nan if value is None else value for key, value in results.items()}

    def predictions_file(self, split: str, epoch: int | None = None) -> epath.Path:
        folder = self._predictions if epoch is None else self._predictions / f"epoch_{epoch}"
        return folder / f"{split}.npz"
