"""A run's results, with the settings that made each. This alone decides which are out of date."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from calib_jax._utils import storage
from calib_jax._utils.records import Record
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.runs.files import FORMAT_VERSION

PROVENANCE = "scored_with"  # the one key of results.json that is not a result


@dataclasses.dataclass(frozen=True, kw_only=True)
class Results(Record):
    """What results.json holds.

    Attributes:
      values: the results by their flat keys.
      config: the config's `evaluation` and `inference` sections, as they were last scored with.
      evaluations: for each evaluation by name, its `settings` and the `keys` of its results.
        Training's own results, such as AutoLabel's table, belong to none.
      metrics: the title, unit and direction of each of the user's metrics, by name.
      user_code: fingerprints of the user's metrics and evaluations.
      user_inputs: fingerprints of the files and runs that those have read.
    """

    values: Json = dataclasses.field(default_factory=dict)
    config: Json = dataclasses.field(default_factory=dict)
    evaluations: dict[str, Json] = dataclasses.field(default_factory=dict)
    metrics: dict[str, Json] = dataclasses.field(default_factory=dict)
    user_code: Json = dataclasses.field(default_factory=dict)
    user_inputs: Json = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Json, splits: Sequence[str], path: Any) -> Self:
        """`splits` are the run's held-out splits, each of which must have results."""
        names = [field.name for field in dataclasses.fields(cls) if field.name != "values"]
        required = [f"{split}/{name}" for split in splits for name in ("accuracy", "ece")]
        required += ["temperature"] if set(splits) - {"test"} else []
        required += [f"{PROVENANCE}.{name}" for name in (*names, "config.inference.samples")]
        storage.require_keys(stored, required, path)
        for evaluation in stored[PROVENANCE]["evaluations"].values():
            storage.require_keys(evaluation, ["settings", "keys"], path)
        values = {k: math.nan if x is None else x for k, x in stored.items() if k != PROVENANCE}
        return cls(values=values, **{name: stored[PROVENANCE][name] for name in names})

    def to_json(self) -> Json:
        provenance = dataclasses.asdict(self)
        values = provenance.pop("values")
        return {"format_version": FORMAT_VERSION, **values, PROVENANCE: provenance}

    @property
    def num_samples(self) -> int:
        """How many dropout samples each prediction is the mean of."""
        return self.config["inference"]["samples"]

    def is_current(self, name: str, settings: Json) -> bool:
        """Whether the named evaluation has results that were made with exactly these settings."""
        return name in self.evaluations and self.evaluations[name]["settings"] == settings

    def keys_of(self, name: str) -> list[str]:
        return [key for key in self.evaluations.get(name, {}).get("keys", []) if key in self.values]

    def owner_of(self, key: str) -> str | None:
        return next((name for name, x in self.evaluations.items() if key in x["keys"]), None)

    def with_evaluation(self, name: str, settings: Json, values: Mapping[str, Any]) -> Self:
        """Replaces all of an evaluation's results, so that old and new ones never mix."""
        others = self.without([name])
        if taken := sorted(values.keys() & others.values.keys()):
            raise InputError(
                f"The evaluation {name!r} returns {taken[0]!r}, which "
                f"{others.owner_of(taken[0]) or 'training'!r} has already given. Rename it."
            )
        evaluations = others.evaluations | {name: {"settings": settings, "keys": list(values)}}
        return self.replace(values={**others.values, **values}, evaluations=evaluations)

    def without(self, names: Collection[str]) -> Self:
        """A copy without these evaluations and their results."""
        keys = {key for name in names for key in self.keys_of(name)}
        return self.replace(
            values={key: x for key, x in self.values.items() if key not in keys},
            evaluations={name: x for name, x in self.evaluations.items() if name not in names},
        )

    def incomparable(self, shared_settings: Json) -> list[str]:
        """The evaluations that used other values of these settings.

        Their results could not be read beside new ones, which have other bins or another
        temperature.
        """
        return [
            name
            for name, evaluation in self.evaluations.items()
            if any(evaluation["settings"].get(key, x) != x for key, x in shared_settings.items())
        ]
