"""Lists a study's runs, each with its folder, its flags and its checked config."""

import collections
import contextlib
import hashlib
import itertools
import json
import re
import shlex
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from calib_jax._utils import checks, nested, storage
from calib_jax._utils.storage import Json
from calib_jax.config import lookup
from calib_jax.config.sections import HOOKS
from calib_jax.config.validation import declared_keys, freeze
from calib_jax.errors import InputError
from calib_jax.evaluation.user_defined import load_metrics
from calib_jax.experiment.configuration import override, spelled, with_earlier_defaults
from calib_jax.metrics import definitions
from calib_jax.runs import keys
from calib_jax.runs.stored_run import StoredRun
from calib_jax.studies import definition, dependencies, derived_scores
from calib_jax.studies.claim_checks import require_decidable
from calib_jax.studies.comparability import scoring_keys
from calib_jax.studies.definition import Study
from calib_jax.studies.verdict_rule import MAX_SEEDS
from calib_jax.training.run_writer import find_run

PLAN_FILE, FAILURE_FILE = "study.json", "failure.txt"
OTHER_SOURCE = (
    "Its source has been trained again since it was scored. Delete its folder, and sweep."
)
_KEYS_OF_A_SCORE = ("posthoc", "evaluation", "inference", *HOOKS, "run_name")
_RAW_KEYS = [keys.describe(metric.name) for metric in definitions.RUN_METRICS]
# What every run has on each split, raw and calibrated.
PLAIN_METRICS = list(
    dict.fromkeys(x.column for x in (*_RAW_KEYS, *(k.after_scaling() for k in _RAW_KEYS)))
)


class Run(NamedTuple):
    """One run of a study.

    Attributes:
      swept: its value of each key that its variant sweeps.
      needs: the folders of the runs that must finish first.
      source: the one of those that it is scored from, unless it is trained.
    """

    setting: str
    variant: str
    swept: Json
    seed: int
    folder: str
    flags: list[str]
    config: Json
    needs: Sequence[str] = ()
    source: str = ""

    def command(self, root: Any, *more_flags: str) -> str:
        start = ["score", f"{root}/{self.source}"] if self.source else ["train"]
        flags = [*dependencies.located(self.flags, root), f"--output_dir={root}/{self.folder}"]
        return shlex.join(["calib-jax", *start, *flags, *more_flags])

    def config_hash(self) -> str:
        """A digest of its training keys. Defaults are left out, so a new key doesn't change it."""
        values, defaults = freeze(self.config).training_values(), declared_keys()
        changed = {key: x for key, x in values.items() if x != defaults.get(key)}
        return hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:16]

    def config_in(self, root: epath.Path, stored: StoredRun | None) -> Json:
        """Its config in this study's directory. `stored` is the run in its folder, if any.

        A scored run takes its training keys from its source, so only its own are kept.
        """
        earlier = stored and dependencies.original_root(self.config, stored.config)
        config = dependencies.located(self.config, earlier or root)
        if not self.source:
            return config
        return (stored.config if stored else {}) | {key: config[key] for key in _KEYS_OF_A_SCORE}

    def has_other_source(self, root: epath.Path, stored: StoredRun) -> bool:
        """Whether its source has been trained again since `stored` was scored from it."""
        source = find_run(root / self.source) if self.source else None
        now = source.weights_fingerprint() if source and source.is_finished else None
        return bool(now) and [now] != [x["fingerprint"] for x in stored.sources]


class Plan(NamedTuple):
    study: Study
    runs: list[Run]

    def save(self, root: epath.Path) -> None:
        record = {"study": self.study.to_json(), "runs": [x._asdict() for x in self.runs]}
        storage.write_atomically(root / PLAN_FILE, storage.to_json(record).encode())

    def with_the_runs_defaults(self, root: epath.Path) -> "Plan":
        """Where a row's runs began with other defaults than today's, its other seeds take those."""
        by_row = collections.defaultdict[Path, list[Json]](list)
        for run in self.runs:
            if not run.source and (stored := find_run(root / run.folder)):
                by_row[Path(run.folder).parent] += stored.earlier_defaults

        def kept(run: Run) -> Run:
            config = with_earlier_defaults(run.config, by_row[Path(run.folder).parent])
            asked = dict(nested.flatten(run.config))
            flags = [f"--config.{key}={x}" for key, x in nested.flatten(config) if asked[key] != x]
            return run._replace(flags=run.flags + flags, config=config)

        return self._replace(runs=[kept(run) for run in self.runs])

    @staticmethod
    def exists(root: epath.Path) -> bool:
        return root.is_dir() and (root / PLAN_FILE).exists()

    @classmethod
    def load(cls, root: epath.Path) -> "Plan":
        if not cls.exists(root):
            raise InputError(
                f"{root} is not a study's directory: it has no {PLAN_FILE}. Give the folder that "
                "calib-jax sweep wrote to. If you ran a dry run's commands, run the sweep once."
            )
        record = storage.from_json((file := root / PLAN_FILE).read_bytes(), file)
        study_keys = ("name", "settings", "variants", "metrics", "baseline", "description")
        storage.require_keys(record, ["runs", *(f"study.{x}" for x in study_keys)], file)
        for run in record["runs"]:
            storage.require_keys(
                run, [x for x in Run._fields if x not in Run._field_defaults], file
            )
        return cls(Study.from_json(record["study"]), [Run(**run) for run in record["runs"]])


def plan(name: str, overrides: Mapping[str, str], num_seeds: int | None = None) -> Plan:
    """Lists the runs seed by seed, so that a study cut short still has a value in every cell.

    `overrides` holds config values as text, by key, which apply to every run. `num_seeds` cuts the
    study's seeds short, or extends them with the numbers after the highest.
    """
    returned, file = lookup.call_file(name, "study")
    study = definition.checked(Path(name).name.replace(".py", ""), returned)
    if num_seeds is not None:
        checks.integer("`num_seeds`", num_seeds, at_least=1, at_most=MAX_SEEDS)
        more = range(max(study.seeds) + 1, max(study.seeds) + num_seeds)
        study = study.replace(seeds=[*study.seeds, *more][:num_seeds])
    for variant_name, variant in study.variants.items():
        if fixed := sorted(overrides.keys() & variant.sweep.keys()):
            raise InputError(f"`config.{fixed[0]}` would undo the sweep of {variant_name!r}.")
    cells = _cells(study, overrides, file)
    if overrides:  # published results no longer apply where these leave a paper's setting
        pairs = zip(_cells(study, {}, file), cells, strict=True)
        changed = {own.setting for own, run in pairs if _changes_the_results(own, run)}
        emptied = {key: study.settings[key].replace(published={}) for key in changed}
        study = study.replace(settings=study.settings | emptied)
    _require_own_folders(cells)
    _require_possible_metrics(study, cells)
    return Plan(study, [run for seed in study.seeds for run in _with_seed(cells, seed)])


def _with_seed(cells: Sequence[Run], seed: int) -> Iterator[Run]:
    """Also turns the rows that each run needs into the folders of their runs."""
    folders = collections.defaultdict[str, dict[str, str]](dict)
    for run in cells:
        folders[run.setting][title(run.variant, run.swept)] = f"{run.folder}/seed_{seed}"
    for run in cells:
        by_row, flags = folders[run.setting], [*run.flags, f"--config.seed={seed}"]
        config = dependencies.with_folders(run.config, by_row) if run.needs else run.config
        yield run._replace(
            seed=seed,
            folder=by_row[title(run.variant, run.swept)],
            flags=dependencies.with_folders(flags, by_row),
            config={**config, "seed": seed},
            needs=[by_row[row] for row in run.needs],
            source=run.source and by_row[run.source],
        )


def title(variant: str, swept: Json) -> str:
    """A row's title, which also names its folder and finds its published results."""
    values = ", ".join(f"{key.rpartition('.')[2]} {value}" for key, value in swept.items())
    return f"{variant} ({values})" if values else variant


@contextlib.contextmanager
def blaming(setting: str, variant: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        place = f" in the setting {setting!r}" if setting else ""
        raise InputError(f"The variant {variant!r}{place}: {error}") from error


def _cells(study: Study, overrides: Mapping[str, str], file: Path) -> list[Run]:
    """One run, with no seed yet, for each setting and row. Its `needs` and `source` are rows."""
    _require_own_titles(rows := list(_rows(study)))
    by_title, cells = {title(*row): row for row in rows}, list[Run]()
    for setting in study.settings:
        needs = {key: _needs(study, setting, *row, overrides) for key, row in by_title.items()}
        runs: dict[str, Run] = {}
        for key in dependencies.in_order(needs):
            name, swept = by_title[key]
            if source := study.variants[name].source:
                run = _scored_run(study, runs[source], name, swept, overrides)
            else:
                run = _trained_run(study, setting, name, swept, overrides, file)
            runs[key] = run._replace(needs=needs[key], source=source)
        cells += runs.values()
    return cells


def _rows(study: Study) -> Iterator[tuple[str, Json]]:
    """Each variant that has runs of its own, at each of its swept values."""
    for name, variant in study.variants.items():
        for values in itertools.product(*variant.sweep.values()):
            if not variant.scaled:
                yield name, dict(zip(variant.sweep, values, strict=True))


def _require_own_titles(rows: Sequence[tuple[str, Json]]) -> None:
    for name, count in collections.Counter(title(*row) for row in rows).items():
        if count > 1:
            raise InputError(f"Two rows called {name!r} would share the folder {slug(name)}.")


def _needs(
    study: Study, setting: str, name: str, swept: Json, overrides: Mapping[str, str]
) -> list[str]:
    variant = study.variants[name]
    shared = [] if variant.source else [study.keys, study.settings[setting].keys]
    named = dependencies.named_in(_texts([*shared, variant.keys, swept]) | dict(overrides))
    return list(dict.fromkeys([*filter(None, [variant.source]), *named]))


def _texts(layers: Sequence[Json]) -> dict[str, str]:
    """Each key's value as a flag would spell it. Later layers win."""
    return {key: spelled(key, x) for layer in layers for key, x in nested.flatten(layer) if x != {}}


def _folder(setting: str, name: str, swept: Json) -> str:
    return "/".join(slug(part) for part in (setting, title(name, swept)) if part)


def _scored_run(
    study: Study, source: Run, name: str, swept: Json, overrides: Mapping[str, str]
) -> Run:
    texts = {key: x for key in HOOKS if (x := source.config[key])}  # `score` inherits none
    texts |= _texts([study.variants[name].keys, swept])
    texts |= {key: x for key, x in overrides.items() if key.split(".")[0] in _KEYS_OF_A_SCORE}
    with blaming(source.setting, name):
        if others := [key for key in texts if key.split(".")[0] not in _KEYS_OF_A_SCORE]:
            raise InputError(
                f"It trains nothing, so it can't set {others[0]}. Its keys may be those of "
                "posthoc, evaluation and inference."
            )
        start = source.config | {"posthoc": {"name": None}}
        config = freeze(override(start, texts | {"evaluation.last_epochs": "1"})).to_dict()
    flags = [f"--config.{key}={x}" for key, x in texts.items()]
    return Run(source.setting, name, swept, 0, _folder(source.setting, name, swept), flags, config)


def _trained_run(
    study: Study,
    setting_name: str,
    name: str,
    swept: Json,
    overrides: Mapping[str, str],
    file: Path,
) -> Run:
    setting, variant = study.settings[setting_name], study.variants[name]
    if bool(setting.data) != ("{data}" in variant.config):
        raise InputError(
            f"A setting's data takes the place of {{data}} in a config's name, so give both or "
            f"neither. The setting {setting_name!r} has {setting.data!r}, and the variant "
            f"{name!r} has {variant.config!r}."
        )
    config_name = variant.config.replace("{data}", setting.data)
    if (file.parent / config_name.partition(":")[0]).is_file():  # beside the study's own file
        config_name = str(file.parent / config_name)
    texts = _texts([study.keys, setting.keys, variant.keys, swept]) | dict(overrides)
    if "seed" in texts:
        raise InputError("A study's runs take their seeds from its `seeds`. Change those.")
    with blaming(setting_name, name):
        config = freeze(override(lookup.get_config(config_name), texts))
        if config.posthoc.name:
            raise InputError("A post-hoc method needs a finished run. Give 'from', not 'config'.")
    flags = [f"--config={config_name}", *(f"--config.{key}={x}" for key, x in texts.items())]
    folder = _folder(setting_name, name, swept)
    return Run(setting_name, name, swept, 0, folder, flags, config.to_dict())


def _changes_the_results(first: Run, second: Run) -> bool:
    a, b = freeze(first.config), freeze(second.config)
    is_scored_alike = scoring_keys(a) == scoring_keys(b) and a.inference == b.inference
    return bool(a.training_differences(b)) or not is_scored_alike


def _require_possible_metrics(study: Study, runs: Sequence[Run]) -> None:
    """Catches a misspelled column before any run has results to check it against."""
    user_metrics: dict[str, definitions.Metric] = {}
    for run in runs:
        with blaming(run.setting, run.variant):
            own = {x.name: x for x in load_metrics(run.config["evaluation"]["metrics"])}
        user_metrics |= own
        selected = study.variants[run.variant].select
        if selected.startswith(definition.ATTACKED_VALIDATION):
            _require_attacked_validation(run, keys.describe(selected))
        elif selected:
            checks.choice(
                f"metric for {run.variant} to select by", selected, [*PLAIN_METRICS, *own]
            )
            if selected in own and own[selected].higher_is_better is None:
                raise InputError(
                    f"{run.variant} can't select by {selected}, which doesn't say whether higher "
                    "is better. Define it as a calib_jax.Metric with higher_is_better."
                )
    own_names = [prefix + name for name in user_metrics for prefix in ("", "calibrated_")]
    claimed = [claim.metric for claim in study.claims.values()]
    for name in (str(name).removeprefix("test/") for name in (*study.metrics, *claimed)):
        if "/" not in name and not keys.describe(name).corruption:
            others = [
                *derived_scores.DERIVED,
                "temperature",
                *definitions.UNCERTAINTIES,
                *own_names,
            ]
            checks.choice("metric", name, [*PLAIN_METRICS, *others])
    described = {name: definitions.to_json(metric) for name, metric in user_metrics.items()}
    evaluations = {
        row: [run.config["evaluation"] for run in its_runs]
        for row, its_runs in _runs_by_row(study, runs).items()
    }
    for name, claim in study.claims.items():
        try:
            require_decidable(claim, keys.describe(claim.metric, described), evaluations)
        except InputError as error:
            raise InputError(f"The claim {name!r}: {error}") from error


def _require_attacked_validation(run: Run, key: keys.ResultKey) -> None:
    evaluation = run.config["evaluation"]
    subsets = [f"{definition.ATTACKED_VALIDATION}{eps:g}" for eps in evaluation["attack_eps"]]
    if not evaluation["attack_validation"] or key.subset not in subsets:
        raise InputError(
            f"{run.variant} selects by {key.column}, which needs evaluation.attack_validation and "
            "that radius in evaluation.attack_eps."
        )
    known = [*PLAIN_METRICS, "error_after_rejection"]
    checks.choice(f"metric for {run.variant} to select by", key.column.partition("/")[2], known)


def _runs_by_row(study: Study, runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The trained runs behind each row of the table, by the name that a claim gives that row."""
    rows = collections.defaultdict(list)
    for name, variant in study.variants.items():
        trained = variant.scaled or name
        for run in (run for run in runs if run.variant == trained):
            rows[name if study.variants[trained].select else title(name, run.swept)].append(run)
    return rows


def slug(name: str) -> str:
    """Stored studies find their runs by it, so it never changes."""
    words = re.findall(r"\w+(?:\.\w+)*", re.sub(r"(?<!\w)-(?=\d)", "minus ", name.lower()))
    return "_".join(words)[:120] or f"{zlib.crc32(name.encode()):08x}"


def _require_own_folders(runs: Sequence[Run]) -> None:
    owners: dict[str, Run] = {}
    for run in runs:
        if (other := owners.setdefault(run.folder, run)) is not run:
            first, second = (
                f"{x.setting} {title(x.variant, x.swept)}".strip() for x in (other, run)
            )
            raise InputError(
                f"{first!r} and {second!r} would share the folder {run.folder}. Give them names "
                "that differ by a letter or a digit."
            )
