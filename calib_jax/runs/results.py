"""A run's results, with the settings that made each. This alone decides which are out of date."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError

PROVENANCE = "scored_with"  # the one key of results.json that is not a result


@dataclasses.dataclass(kw_only=True)
class Results:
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
    def from_json(cls, stored: Json, path: Any) -> Self:
        names = ("config", "evaluations", "metrics", "user_code")
        storage.require_keys(stored, [f"{PROVENANCE}.{name}" for name in names], path)
        provenance = {name: stored[PROVENANCE][name] for name in names}
        values = {k: math.nan if x is None else x for k, x in stored.items() if k != PROVENANCE}
        for evaluation in provenance["evaluations"].values():
            storage.require_keys(evaluation, ["settings", "keys"], path)
        user_inputs = stored[PROVENANCE].get("user_inputs", {})  # earlier releases kept none
        return cls(values=values, user_inputs=user_inputs, **provenance)

    def to_json(self) -> Json:
        provenance = dataclasses.asdict(self)
        values = provenance.pop("values")
        return {"format_version": storage.FORMAT_VERSION, **values, PROVENANCE: provenance}

    def is_current(self, name: str, settings: Json) -> bool:
        """Whether the named evaluation has results that were made with exactly these settings."""
        return name in self.evaluations and self.evaluations[name]["settings"] == settings

    def keys_of(self, name: str) -> list[str]:
        return [key for key in self.evaluations.get(name, {}).get("keys", []) if key in self.values]

    def owner_of(self, key: str) -> str | None:
        return next((name for name, x in self.evaluations.items() if key in x["keys"]), None)

    def put(self, name: str, settings: Json, values: Mapping[str, Any]) -> None:
        """Replaces all of an evaluation's results, so that old and new ones never mix."""
        self.remove(name)
        if taken := sorted(values.keys() & self.values.keys()):
            raise InputError(
                f"The evaluation {name!r} returns {taken[0]!r}, which "
                f"{self.owner_of(taken[0]) or 'training'!r} has already given. Rename it."
            )
        self.values |= values
        self.evaluations[name] = {"settings": settings, "keys": list(values)}

    def remove(self, name: str) -> None:
        for key in self.evaluations.pop(name, {"keys": []})["keys"]:
            self.values.pop(key, None)

    def remove_incomparable(self, shared_settings: Json) -> list[str]:
        """Removes the evaluations that used other values of these settings, and names them.

        Their results could not be read beside new ones, which have other bins or another
        temperature.
        """
        names = [
            name
            for name, evaluation in self.evaluations.items()
            if any(evaluation["settings"].get(key, x) != x for key, x in shared_settings.items())
        ]
        for name in names:
            self.remove(name)
        return names
