"""What a study is. What a study file returns is checked, and its defaults are filled in."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import numpy as np

from calib_jax._utils import checks
from calib_jax._utils.records import Record
from calib_jax._utils.storage import Json
from calib_jax.config import fields
from calib_jax.errors import InputError
from calib_jax.runs.keys import describe

T = TypeVar("T")
_CHOOSES_THE_DATA = re.compile(
    r"data\.(name|split_seed|test_on_unused|(train|validation|calibration|test)_size)"
)
_KINDS: dict[type, str] = {str: "text", dict: "a dict", list: "a list", float: "a number"}
ATTACKED_VALIDATION = "validation_pgd_"
EXPECTATIONS = ("lower", "higher", "no lower", "no higher", "same")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variant(Record):
    """A method to compare.

    It is a `config` to train, a predictor that is made from the run of a `source` (which a study's
    file calls "from"), or another variant that is `scaled` by its temperature.
    """

    config: str = ""
    keys: Json = dataclasses.field(default_factory=dict)
    sweep: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    select: str = ""
    scaled: str = ""
    source: str = ""
    baseline: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting(Record):
    """What one table's runs share. `published` holds a paper's results, by row and by metric."""

    data: str = ""
    keys: Json = dataclasses.field(default_factory=dict)
    published: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Claim(Record):
    """That the `variant`'s `metric` is as `expect` says, beside the `baseline`'s.

    `margin` is the smallest difference that matters.
    """

    variant: str = ""
    baseline: str = ""
    metric: str = ""
    expect: str = ""
    margin: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study(Record):
    """docs/studies.md explains each field that a study's file gives.

    `late_claims` names the claims that were added or changed after some runs had finished.
    """

    name: str = ""
    description: str = ""
    variants: dict[str, Variant] = dataclasses.field(default_factory=dict)
    settings: dict[str, Setting] = dataclasses.field(default_factory=lambda: {"": Setting()})
    seeds: list[int] = dataclasses.field(default_factory=lambda: [0, 1, 2])
    keys: Json = dataclasses.field(default_factory=dict)
    baseline: str = ""
    metrics: list[str] = dataclasses.field(default_factory=list)
    claims: dict[str, Claim] = dataclasses.field(default_factory=dict)
    late_claims: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        variants = {name: from_fields(Variant, x) for name, x in stored["variants"].items()}
        settings = {name: from_fields(Setting, x) for name, x in stored["settings"].items()}
        claims = {name: from_fields(Claim, x) for name, x in stored.get("claims", {}).items()}
        parts = {"variants": variants, "settings": settings, "claims": claims}
        return from_fields(cls, stored | parts)

    def after(self, earlier: "Study") -> Self:
        """Marks the claims that are new since `earlier`, some of whose runs have finished."""
        known = [x for name, x in earlier.claims.items() if name not in earlier.late_claims]
        late = [
            x for x, claim in self.claims.items() if claim not in known or x in self.late_claims
        ]
        return self.replace(late_claims=late)

    def to_json(self) -> Json:
        stored = dataclasses.asdict(self)
        for variant in stored["variants"].values():
            if not variant["source"]:
                del variant["source"]
        return {key: x for key, x in stored.items() if x or key not in ("claims", "late_claims")}


def from_fields(kind: type[T], stored: Json) -> T:
    """Makes a dataclass from a stored dict, ignoring any keys that a later release added."""
    return kind(**{name: x for name, x in stored.items() if name in kind.__annotations__})


def checked(name: str, study: Any) -> Study:
    """`study` is what the file's `get_study` returned."""
    if not (isinstance(study, Mapping) or hasattr(study, "to_dict")):
        raise InputError(f"get_study() must return a dict, not {study!r}.")
    study = _filled("The study", fields.plain(_with_lists(study)), Study())
    for key in ("variants", "settings", "seeds"):
        if not study[key]:
            raise InputError(f"The study has no {key}.")
    for seed in study["seeds"]:
        fields.SEED("Each of the study's seeds", seed)
    if len(set(study["seeds"])) < len(study["seeds"]):
        raise InputError(f"The study's seeds must differ, got {study['seeds']}.")
    settings = {key: _setting(key, x) for key, x in study["settings"].items()}
    baseline = study["baseline"] or next(iter(study["variants"]))
    variants = {key: _variant(key, x, baseline) for key, x in study["variants"].items()}
    for variant in variants.values():
        checks.choice("baseline", variant.baseline, variants)
        if variant.scaled:
            trained = [key for key, other in variants.items() if not other.scaled]
            checks.choice("variant to scale", variant.scaled, trained)
    claims = {key: _claim(key, x) for key, x in study["claims"].items()}
    if any(_needs_saved_logits(claim.metric) for claim in claims.values()):
        study["keys"] = {"evaluation.save_logits": True} | study["keys"]
    return Study(**study).replace(
        name=name, settings=settings, variants=variants, baseline=baseline, claims=claims
    )


def _with_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_lists(item) for key, item in value.items()}
    return list(value) if isinstance(value, range | np.ndarray) else value


def _setting(name: str, given: Any) -> Setting:
    setting = Setting(**_filled(f"The setting {name!r}", given, Setting()))
    for row, results in setting.published.items():
        if not isinstance(results, dict):
            raise InputError(f"published[{row!r}] must be a dict of metrics, got {results!r}.")
        for metric, value in results.items():
            checks.number(f"published[{row!r}][{metric!r}]", value)
    return setting


def _variant(name: str, given: Any, baseline: str) -> Variant:
    if not name.strip():
        raise InputError("Each variant needs a name.")
    what, given = f"The variant {name!r}", {"config": given} if isinstance(given, str) else given
    filled = _filled(what, given, Variant())
    variant = Variant(source=filled.pop("from"), **filled)
    if sum(map(bool, (variant.config, variant.source, variant.scaled))) != 1:
        raise InputError(
            f"{what} needs exactly one of these keys: 'config', to train; 'from', to be scored "
            "from another variant's runs; or 'scaled', to read them after their temperature."
        )
    if variant.scaled and (variant.keys or variant.sweep):
        raise InputError(f"{what} reads the runs of another, so it takes no keys and no sweep.")
    for key, values in variant.sweep.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{what} must sweep {key} over a list of values, got {values!r}.")
        if variant.select and _CHOOSES_THE_DATA.fullmatch(key):
            raise InputError(f"{what} can't select {key}: runs on other data aren't compared.")
    if variant.select and not variant.sweep:
        raise InputError(f"{what} has a metric to select by, but no sweep to select from.")
    select = variant.select.removeprefix("validation/")
    if "/" in select and not select.startswith(ATTACKED_VALIDATION):
        raise InputError(
            f"{what} selects by {select}, but selection uses validation data only. Name a metric "
            "alone, such as ece."
        )
    return variant.replace(select=select, baseline=variant.baseline or baseline)


def _claim(name: str, given: Any) -> Claim:
    what = f"The claim {name!r}"
    claim = Claim(**_filled(what, given, Claim()))
    if missing := [key for key in vars(claim) if key not in given]:
        raise InputError(f"{what} needs its {' and its '.join(missing)}.")
    checks.choice(f"`expect` in the claim {name!r}:", claim.expect, EXPECTATIONS)
    checks.number(f"The margin of the claim {name!r}", claim.margin, above=0)
    if claim.baseline == claim.variant:
        raise InputError(f"{what} compares {claim.variant!r} with itself. Change its baseline.")
    return claim.replace(metric=claim.metric.removeprefix("test/"))


def _needs_saved_logits(metric: str) -> bool:
    key = describe(metric)
    return bool(key.corruption) or key.subset != "test"


def _filled(what: str, given: Any, default: Study | Setting | Variant | Claim) -> Json:
    if not isinstance(given, dict):
        raise InputError(f"{what} must be a dict, got {given!r}.")
    defaults = dataclasses.asdict(default)
    if "source" in defaults:
        defaults["from"] = defaults.pop("source")
    for key in ("name", "late_claims"):  # a study is named after its file
        defaults.pop(key, None)
    for key, value in given.items():
        if key not in defaults:
            raise InputError(
                f"{what} has an unknown key {key!r}. {checks.suggestion(key, defaults)}"
            )
        kind = type(defaults[key])
        if not isinstance(value, int | float if kind is float else kind):
            raise InputError(f"{what} needs {_KINDS[kind]} as its {key}, got {value!r}.")
    return defaults | given
