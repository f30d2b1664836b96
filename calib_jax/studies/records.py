"""A study's results, as its table is made from them and as a file keeps them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

from etils import epath

from calib_jax._utils import storage
from calib_jax._utils.records import Record
from calib_jax._utils.storage import Json
from calib_jax.studies.definition import Study, from_fields

FINISHED, FAILED = "finished", "failed"
Values = Mapping[str, float | None]  # by column; a file holds NaN as None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Identity(Record):
    """Runs share a table only if their `hash` is equal, and a row only if their `version` is.

    Attributes:
      title, hash: the data's name and sizes, and a digest of its splits and of the scoring keys.
      version: a digest of the user's code and inputs, and of the starting weights.
    """

    title: str = ""
    hash: str = ""
    version: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunResult(Record):
    """One run of a study. A row that was added from predictions has no seed, folder or command.

    Attributes:
      config_hash: a digest of its training keys, since a config file can change under a command.
      status: "finished", "failed", "unfinished" or "missing". A failed run has a `cause`, and only
        a finished one has the fields after that.
      values, noise_floors: the results, and what a calibrated model would show.
      half_samples: for the columns that claims are about, what `half_samples.measure` gives.
      validation: the validation results, by which a swept value is selected.
      corruptions: where the corrupted images came from, unless they are the published ones.
      is_final_epoch_only: whether the final epoch replaces the recipe's mean of the last ones.
      left_out: the columns that were dropped, because most runs were scored with other settings.
      made_from: for an ensemble, the variant of its members.
    """

    setting: str
    variant: str
    swept: Json
    seed: int | None
    folder: str = ""
    command: str = ""
    config_hash: str = ""
    status: str
    cause: str = ""
    data: Identity = Identity()
    values: Values = dataclasses.field(default_factory=dict)
    noise_floors: Values = dataclasses.field(default_factory=dict)
    half_samples: Mapping[str, Json] = dataclasses.field(default_factory=dict)
    validation: Values = dataclasses.field(default_factory=dict)
    seconds: float | None = None
    hardware: str = ""
    corruptions: str | None = None
    notes: Sequence[str] = dataclasses.field(default_factory=list)
    is_final_epoch_only: bool = False
    left_out: Sequence[str] = dataclasses.field(default_factory=list)
    made_from: str = ""

    @property
    def is_finished(self) -> bool:
        return self.status == FINISHED


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyResults(Record):
    """`metrics` are the table's columns, and `user_metrics` describes those of the user's own."""

    study: Study
    metrics: Sequence[str]
    runs: Sequence[RunResult]
    user_metrics: Json = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Json, path: epath.PathLike) -> Self:
        storage.require_keys(stored, ["study.settings", "study.variants"], path)
        runs = []
        for run in stored["runs"]:
            storage.require_keys(run, ["setting", "variant", "swept", "seed", "status"], path)
            data = from_fields(Identity, run.get("data", {}))
            runs.append(from_fields(RunResult, run | {"data": data}))
        return from_fields(cls, stored | {"study": Study.from_json(stored["study"]), "runs": runs})

    def to_json(self) -> Json:
        study, runs = self.study.to_json(), [_without_defaults(x) for x in self.runs]
        return _without_defaults(self) | {"study": study, "runs": runs}


def _without_defaults(record: Identity | RunResult | StudyResults) -> Json:
    fields = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if value != (field.default_factory() if callable(field.default_factory) else field.default):
            fields[field.name] = _without_defaults(value) if isinstance(value, Identity) else value
    return fields
