"""A run as it is stored: read, upgraded once, and then frozen."""

import copy
import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Self, cast

from etils import epath

from calib_jax._utils import storage
from calib_jax._utils.records import Record
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.predictions.record import Predictions
from calib_jax.runs import files
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.results import Results
from calib_jax.runs.upgrade import upgrade

# What every format of config.json has.
_REQUIRED = (
    *("seed", "num_epochs", "batch_size", "dtype", "keep_best", "optimizer", "schedule"),
    *("method.name", "model.name", "data.name"),
    *(f"devices.{x}" for x in ("platform", "count", "kind")),
    *(f"evaluation.{x}" for x in ("num_bins", "threshold", "temperature_objective", "last_epochs")),
    *(f"dataset.{x}" for x in ("name", "class_names", "input_shape", "preprocessing", "mean")),
    "dataset.sizes.train",
)
_DATA_FIELDS = [field.name for field in dataclasses.fields(DataRecord)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredRun(files.RunFiles, Record):
    """A run's config.json and results.json, in the current format whichever release wrote them.

    Attributes:
      config: the config's keys. Evaluation settings in results.json override config.json.
      final_results: None until the run has finished. `results` refuses such a run instead.
      versions, devices: the software and hardware of its latest launch.
      user_code, user_inputs, starting_weights: fingerprints of the user's code, of the files and
        runs that it reads, and of the weights that training started from.
      tracks_inputs: whether `user_inputs` has been kept since the run began.
      earlier_defaults: for each `section` of the config whose defaults have changed since the run
        began, the values that its command gives `today`, and those that it gave `then`.
      sources: what a scored run was made from; a trained one has none. Each has a `kind` ("run",
        "onnx" or "function") and a `name`. A run also has its weights' `fingerprint`, and its
        config.json as `record`.
      warnings: all but those about the data, which `dataset` has.
    """

    config: Json
    final_results: Results | None = None
    versions: dict[str, str]
    devices: Json
    user_code: dict[str, dict[str, str]]
    user_inputs: dict[str, str]
    tracks_inputs: bool = True
    starting_weights: dict[str, str]
    earlier_defaults: list[Json] = dataclasses.field(default_factory=list)
    sources: list[Json] = dataclasses.field(default_factory=list)
    dataset: DataRecord
    warnings: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def open(cls, path: epath.PathLike) -> Self:
        """Reads a finished or unfinished run. Nothing is written."""
        return cls.from_json(path, *read_json(path))

    @classmethod
    def from_json(cls, path: epath.PathLike, record: Json, results: Json | None) -> Self:
        """`record` and `results` are what `read_json` returns."""
        path, record = storage.absolute(path), {"sources": []} | record
        required = [*(f"dataset.{x}" for x in _DATA_FIELDS), *_RECORD_FIELDS, "inference.samples"]
        if record["dataset"]["preprocessing"]:
            required += [f"dataset.preprocessing.{x}" for x in ("height", "width", "channels")]
        storage.require_keys(record, required, path / files.CONFIG)
        dataset = DataRecord(**{name: record["dataset"][name] for name in _DATA_FIELDS})
        config = {name: x for name, x in record.items() if name not in _RECORD_FIELDS}
        final = None
        if results is not None:
            splits = sorted(dataset.sizes.keys() - {"train"})
            final = Results.from_json(results, splits, path / files.RESULTS)
            config |= final.config
        fields: Json = {name: record[name] for name in _RECORD_FIELDS} | {"dataset": dataset}
        return cls(path=path, config=config, final_results=final, **fields)

    @classmethod
    def from_source(cls, source: Json) -> Self:
        """Undoes `as_source`, but for the results. The directory may be gone."""
        return cls.from_json(source["name"], *upgrade(copy.deepcopy(source["record"]), None))

    def as_source(self) -> Json:
        if not (fingerprint := self.weights_fingerprint()):
            raise InputError(f"The run in {self.path} has lost its final checkpoint.")
        record = self.to_json() | {"format_version": files.FORMAT_VERSION}
        return {"kind": "run", "name": str(self.path), "fingerprint": fingerprint, "record": record}

    def to_json(self) -> Json:
        """What config.json holds."""
        fields = {name: getattr(self, name) for name in _RECORD_FIELDS}
        if not self.sources:
            del fields["sources"]
        return self.config | fields | {"dataset": dataclasses.asdict(self.dataset)}

    @property
    def is_finished(self) -> bool:
        return self.final_results is not None

    @property
    def results(self) -> Results:
        return cast(Results, self.require_finished().final_results)

    def require_finished(self) -> Self:
        if not self.is_finished:
            raise InputError(
                f"The run in {self.path} didn't finish: it has no results.json. Run its command "
                "again to resume it."
            )
        return self

    @property
    def final_step(self) -> int:
        if self.sources:
            return 0
        steps_per_epoch = self.dataset.sizes["train"] // self.config["batch_size"]
        return self.config["num_epochs"] * steps_per_epoch

    @property
    def all_warnings(self) -> list[str]:
        return [*self.warnings, *self.dataset.warnings]

    def with_warnings(self, warnings: Sequence[str]) -> Self:
        """A copy that has these warnings too, each once."""
        merged = dict.fromkeys([*self.warnings, *warnings])
        return self.replace(warnings=[x for x in merged if x not in self.dataset.warnings])

    def read_predictions(self, split: str, epoch: int | None = None) -> Predictions:
        """As `load_predictions`, but only those that the finished run's results describe."""
        num_samples = self.results.num_samples
        if (predictions := self.load_predictions(split, epoch)).num_samples != num_samples:
            raise InputError(
                f"The run in {self.path} was stopped while it stored new predictions, so they "
                "don't match its results. Score it again with `calib-jax train --eval_only`."
            )
        return predictions

    def model_fingerprint(self) -> str:
        """A digest of a finished run's weights and temperature, from the checkpoint's checksums."""
        parts = self._checksums()
        if (temperature := self.results.values.get("temperature")) is not None:
            parts.append(f"{temperature:.3g}")  # scoring on other hardware changes the last digits
        return _digest(parts)

    def weights_fingerprint(self) -> str | None:
        """A digest of the weights alone, or None if the checkpoint has been removed."""
        return _digest(self._checksums()) if self._about_checkpoint.exists() else None

    @property
    def _about_checkpoint(self) -> epath.Path:
        return self.path / files.CHECKPOINTS / str(self.final_step) / "about" / "metadata"

    def _checksums(self) -> list[str | None]:
        about = self._about_checkpoint
        checksums = storage.from_json(about.read_bytes(), about)["checksums"]
        parts = [checksums.get(item) for item in files.CHECKPOINT_ITEMS.values()]
        return [*parts, self._how_it_was_scored()] if self.sources else parts

    def _how_it_was_scored(self) -> str:
        """What tells apart the predictors that are made from the same weights."""
        code = sorted(x for digests in self.user_code.values() for x in digests.values())
        sources = [source["fingerprint"] for source in self.sources]
        inputs = sorted(self.user_inputs.values())
        return json.dumps([self.config["posthoc"], sources, code, inputs], sort_keys=True)


def _digest(parts: list[str | None]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


# What config.json holds beside the config's keys.
_RECORD_FIELDS = [
    field.name
    for field in dataclasses.fields(StoredRun)
    if field.name not in ("path", "config", "final_results")
]


def read_json(path: epath.PathLike) -> tuple[Json, Json | None]:
    """A run's config.json and, if it has finished, its results.json, in the current format."""
    path = storage.absolute(path)
    if not (path / files.CONFIG).exists():
        raise InputError(
            f"{path} is not a run directory: it has no config.json. Give the directory of a "
            "finished run."
        )
    record = _read(path / files.CONFIG)
    storage.require_keys(record, _REQUIRED, path / files.CONFIG)
    return upgrade(record, _read(file) if (file := path / files.RESULTS).exists() else None)


def _read(file: epath.Path) -> Json:
    return storage.read_versioned(file.read_bytes(), file, newest=files.FORMAT_VERSION)
