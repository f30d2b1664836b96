"""The layout of a run's directory."""

import dataclasses

import numpy as np
from etils import epath

from calib_jax import unfamiliar
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.predictions.record import Predictions
from calib_jax.runs import prediction_files

FORMAT_VERSION = 2  # of config.json and results.json. The run's other files are at version 1.
CONFIG, RESULTS, HISTORY, LOG = "config.json", "results.json", "history.json", "metrics.jsonl"
CHECKPOINTS, PREDICTIONS, SUMMARIES = "checkpoints", "predictions", "summaries"
REPORT, DETECTOR = "report.html", "unfamiliar.npz"
PROGRESS = "unfinished_results.json"  # only while `score` is under way
HELD_OUT_SPLITS = ("validation", "calibration", "test")
CHECKPOINT_ITEMS = {"last": "variables", "best": "best", "averaged": "averaged"}  # by weights


@dataclasses.dataclass(frozen=True)
class RunFiles:
    """Finds and reads the files that a run writes while it trains. It need not exist yet."""

    path: epath.Path

    def __init__(self, path: epath.PathLike):
        object.__setattr__(self, "path", storage.absolute(path))  # Orbax needs an absolute path

    def predictions_file(self, name: str, epoch: int | None = None) -> epath.Path:
        """The file of the final predictions, or of those after an earlier epoch."""
        folder = PREDICTIONS if epoch is None else f"{PREDICTIONS}/epoch_{epoch}"
        return self.path / folder / f"{name}.npz"

    def saved_splits(self, epoch: int | None = None) -> list[str]:
        return [x for x in HELD_OUT_SPLITS if self.predictions_file(x, epoch).exists()]

    def load_predictions(self, split: str, epoch: int | None = None) -> Predictions:
        if not (file := self.predictions_file(split, epoch)).exists():
            raise InputError(f"The run in {self.path} has no {split} predictions.")
        return prediction_files.load(file, f"{self.path} ({split} split)")

    def read_detector(self) -> tuple[unfamiliar.Detector, dict[str, np.ndarray]] | None:
        """The detector of unfamiliar inputs and each held-out split's p-values, if there is one."""
        file = self.path / DETECTOR
        return unfamiliar.decode(file.read_bytes(), file) if file.exists() else None

    def read_log(self) -> list[Json]:
        """A record for each finished epoch."""
        file = self.path / LOG
        lines = file.read_bytes().splitlines() if file.exists() else []
        records = [storage.from_json(line, file) for line in lines if line.strip()]
        for record in records:
            storage.require_keys(record, ["epoch", "seconds"], file)
        return records

    def read_history(self) -> Json | None:
        """Digests of the examples that the run has seen, or None if it has no record of them."""
        if not (file := self.path / HISTORY).exists():
            return None
        history = storage.from_json(file.read_bytes(), file)
        storage.require_keys(history, ["own.trained", "inherited"], file)
        return history
