"""Names the files of a run, and reads and writes them through `etils.epath`."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from calib_jax import _files
from calib_jax.errors import InputError
from calib_jax.runs.predictions import Predictions

Record = dict[str, Any]
HELD_OUT_SPLITS = ("validation", "calibration", "test")


class RunDirectory:
    def __init__(self, path: epath.PathLike):
        # Orbax needs an absolute path.
        self.path = epath.Path(path).expanduser().resolve()
        self.checkpoints = self.path / "checkpoints"
        self.report = self.path / "report.html"
        self._config = self.path / "config.json"
        self._history = self.path / "metrics.jsonl"
        self._results = self.path / "results.json"
        self._summaries = self.path / "summaries"
        self._predictions = self.path / "predictions"

    def require_unused(self) -> None:
        ours = (self._config, self._history, self._results, self.report)
        for path in (*ours, self.checkpoints, self._summaries, self._predictions):
            if path.exists():
                raise InputError(
                    f"{self.path} already holds a run ({path.name}), and runs are never "
                    "overwritten. Choose another --output_dir, or add --eval_only to score it."
                )

    def create(self, config: Record) -> None:
        self.require_unused()
        try:
            # Only one of two launches at once can make this folder.
            self.checkpoints.mkdir(parents=True, exist_ok=False)
            self.write_config(config)
        except OSError as error:
            raise InputError(
                f"Can't write to the output directory {self.path}: {error.strerror or error}. "
                "Choose another --output_dir."
            ) from error

    def write_config(self, config: Record) -> None:
        _files.write_whole(self._config, _files.to_json(config, indent=2).encode())

    def read_config(self) -> Record:
        if not self._config.exists():
            raise InputError(
                f"{self.path} is not a run directory: it has no config.json. Give the "
                "--output_dir of a finished run."
            )
        return _files.from_json(self._config.read_bytes(), self._config)

    @contextlib.contextmanager
    def open_log(self) -> Iterator[Callable[[Record], None]]:
        """Gives a function that adds an epoch to metrics.jsonl and to TensorBoard."""
        from tensorboardX import SummaryWriter

        lines = []

        def log(record: Record) -> None:
            lines.append(_files.to_json(record))
            # Written whole each time, because cloud storage can't append.
            _files.write_whole(self._history, "".join(lines).encode())
            for name, value in record.items():
                for index, entry in np.ndenumerate(value):
                    if np.isfinite(entry):
                        writer.add_scalar(
                            "/".join([name, *map(str, index)]), entry, record["epoch"]
                        )
            writer.flush()

        with SummaryWriter(str(self._summaries)) as writer:
            yield log

    def read_history(self) -> list[Record]:
        lines = self._history.read_bytes().splitlines() if self._history.exists() else []
        return [_files.from_json(line, self._history) for line in lines if line.strip()]

    def write_predictions(
        self, predictions: Mapping[str, Predictions], epoch: int | None = None
    ) -> None:
        """Saves the final predictions, or those of an earlier epoch."""
        for split, predicted in predictions.items():
            predicted.save(self.predictions_file(split, epoch))

    def read_predictions(self, epoch: int | None = None) -> dict[str, Predictions]:
        paths = {split: self.predictions_file(split, epoch) for split in HELD_OUT_SPLITS}
        return {split: Predictions.load(path) for split, path in paths.items() if path.exists()}

    def write_results(self, results: Record) -> None:
        _files.write_whole(self._results, _files.to_json(results, indent=2).encode())

    def read_results(self) -> Record:
        """The results, with NaN where the file has null."""
        if not self._results.exists():
            raise InputError(f"The run in {self.path} didn't finish: it has no results.json.")
        results = _files.from_json(self._results.read_bytes(), self._results)
        return {key: math.nan if value is None else value for key, value in results.items()}

    def predictions_file(self, split: str, epoch: int | None = None) -> epath.Path:
        folder = self._predictions if epoch is None else self._predictions / f"epoch_{epoch}"
        return folder / f"{split}.npz"
