"""The keys of every config, with their defaults and their checks."""

import copy
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from calib_jax import _checks, attacks
from calib_jax.calibrators.temperature import OBJECTIVES
from calib_jax.data import decoding
from calib_jax.data.readers.published_corruptions import ALL_TYPES
from calib_jax.errors import InputError
from calib_jax.training.optimizers import SCHEDULES

Config = dict[str, Any]
Check = Callable[[str, Any], None]

# Their other keys go to the factory that `name` chooses, which checks them.
FACTORY_SECTIONS = ("method", "model", "optimizer")


class Key(NamedTuple):
    default: Any
    check: Check


def _integer(**bounds: float) -> Check:
    return lambda name, value: _checks.integer(name, value, **bounds)


def _number(**bounds: float) -> Check:
    return lambda name, value: _checks.number(name, value, **bounds)


def _choice(*options: str) -> Check:
    return functools.partial(_checks.choice, options=options)


def _list_of(check_item: Check, at_least: int = 0, at_most: float = np.inf) -> Check:
    def check(name: str, values: list[Any]) -> None:
        if len(values) < at_least:
            raise InputError(f"{name} must not be empty.")
        if len(values) > at_most:
            raise InputError(f"{name} takes at most {at_most} values, got {values}.")
        for value in values:
            check_item(name, value)

    return check


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _name(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"{name} must be a name, got {value!r}.")


def _size(name: str, value: Any) -> None:
    is_fraction = isinstance(value, float) and 0 < value < 1
    if not (value is None or is_fraction or (type(value) is int and value >= 0)):
        raise InputError(
            f"{name} must be a count, a fraction between 0 and 1, or None, got {value!r}."
        )


def _intensity_range(name: str, values: list[Any]) -> None:
    _list_of(_number())(name, values)
    if values and not (len(values) == 2 and values[0] < values[1]):
        raise InputError(
            f"{name} must be a low value and a higher one, as in 0,4095, got {values}."
        )


def _corruptions(name: str, value: Any) -> None:
    if not isinstance(value, bool | None) and value not in ("published", "generated"):
        raise InputError(f"{name} must be published, generated, True or False, got {value!r}.")


_SEED = _integer(at_least=0, below=2**32)
_COUNT = _integer(at_least=1)

# A default is what a config or a stored run that lacks the key means, so it can never change.
KEYS = {
    "seed": Key(0, _SEED),
    "num_epochs": Key(15, _COUNT),
    "batch_size": Key(128, _COUNT),
    "micro_batch_size": Key(None, _optional(_COUNT)),
    "checkpoint_seconds": Key(300, _optional(_number(at_least=0))),
    "keep_best": Key(None, _optional(_choice("accuracy", "nll"))),
    "dtype": Key("float32", _choice("float32", "bfloat16")),
    "sync_batch_norm": Key(False, _checks.boolean),
    "method.name": Key("erm", _name),
    "model.name": Key("small", _name),
    "optimizer.name": Key("sgd", _name),
    "optimizer.learning_rate": Key(0.1, _number(above=0)),
    "schedule.name": Key("cosine", _choice(*SCHEDULES)),
    "schedule.reference_batch_size": Key(0, _integer(at_least=0)),
    "schedule.warmup_epochs": Key(0, _number(at_least=0)),
    "schedule.decay_fractions": Key([], _list_of(_number(above=0, below=1))),
    "schedule.decay_factor": Key(0.1, _number(above=0, at_most=1)),
    "data.name": Key("quickstart", _name),
    "data.train_size": Key(None, _size),
    "data.validation_size": Key(None, _size),
    "data.calibration_size": Key(0, _size),
    "data.test_size": Key(None, _size),
    "data.split_seed": Key(0, _SEED),
    "data.keep_copies_together": Key(None, _optional(_checks.boolean)),
    "data.intensity_range": Key([], _intensity_range),
    "data.crop_padding": Key(0, _integer(at_least=0)),
    "data.flip": Key(False, _checks.boolean),
    "data.min_crop_area": Key(1.0, _number(above=0, at_most=1)),
    "data.center_crop": Key(1.0, _number(above=0, at_most=1)),
    "data.image_size": Key([], _list_of(_COUNT, at_most=2)),
    "data.min_image_size": Key(1, _COUNT),
    "data.max_image_size": Key(None, _optional(_COUNT)),
    "data.channels": Key(None, _optional(_COUNT)),
    "data.max_image_pixels": Key(decoding.MAX_PIXELS, _COUNT),
    "data.skip_unreadable": Key(False, _checks.boolean),
    "data.streaming": Key(None, _optional(_checks.boolean)),
    "data.num_workers": Key(0, _integer(at_least=0)),
    "evaluation.batch_size": Key(256, _COUNT),
    "evaluation.last_epochs": Key(1, _COUNT),
    "evaluation.num_bins": Key(15, _COUNT),
    "evaluation.threshold": Key(0.6, _number(at_least=0, at_most=1)),
    "evaluation.temperature_objective": Key("nll", _choice(*OBJECTIVES)),
    "evaluation.attack_eps": Key([], _list_of(_number(at_least=0, at_most=1))),
    "evaluation.attack_steps": Key(50, _COUNT),
    "evaluation.attack_restarts": Key(3, _COUNT),
    "evaluation.attack_objectives": Key(
        ["cross_entropy", "margin"], _list_of(_choice(*attacks.OBJECTIVES), at_least=1)
    ),
    "evaluation.attack_size": Key(None, _optional(_COUNT)),
    "evaluation.mixup_inference": Key("off", _choice("off", "general", "one_pass")),
    "evaluation.mixup_draws": Key(15, _COUNT),
    "evaluation.mixup_concentration": Key(None, _optional(_number(above=0))),
    "evaluation.corruptions": Key(None, _corruptions),
    "evaluation.corruptions_dir": Key(None, _name),
    "evaluation.corruption_types": Key([], _list_of(_choice(*ALL_TYPES))),
    "evaluation.corruptions_size": Key(None, _optional(_COUNT)),
    "evaluation.corruptions_seed": Key(0, _SEED),
    "evaluation.ood": Key([], _list_of(_name)),
    "evaluation.ood_dir": Key(None, _name),
    "evaluation.ood_size": Key(None, _optional(_COUNT)),
    "evaluation.save_logits": Key(False, _checks.boolean),
}
# With evaluation.*, the keys that may change on resume and under --eval_only.
_FREE_KEYS = (
    "checkpoint_seconds",
    "data.streaming",
    "data.num_workers",
    "data.max_image_pixels",
    "data.skip_unreadable",
)
# What config.json records beside the config itself.
_RECORDS = ("dataset", "versions", "devices")
_SECTIONS = {key.rpartition(".")[0] for key in KEYS} - {""}


def resolve(config: Any) -> Config:
    """A checked copy of a `ConfigDict` or dict, as plain JSON values, with every key filled in."""
    resolved = plain(config)
    for path, value in flatten(resolved):
        if path in _SECTIONS:
            if value != {}:
                raise InputError(f"{path} is a section of the config: set {path}.KEY, not {path}.")
        elif path not in KEYS and path.partition(".")[0] not in FACTORY_SECTIONS:
            raise InputError(f"Unknown config key {path!r}. {_nearest_keys(path, resolved)}")
    for path, key in KEYS.items():
        section, name = locate(resolved, path)
        value = section.setdefault(name, copy.copy(key.default))
        if isinstance(key.default, list) and not isinstance(value, list):
            words = (
                [word.strip() for word in value.split(",")] if isinstance(value, str) else [value]
            )
            section[name] = [word for word in words if word not in ("", None)]
        key.check(path, section[name])
    if resolved["keep_best"] and resolved["evaluation"]["last_epochs"] > 1:
        raise InputError(
            "keep_best reports one epoch, and evaluation.last_epochs a mean of the last. Set "
            "keep_best to None, or evaluation.last_epochs to 1."
        )
    return resolved


def without_records(stored: Config) -> Config:
    """The config within a run's config.json."""
    return resolve({name: value for name, value in stored.items() if name not in _RECORDS})


def plain(config: Any) -> Config:
    """A deep copy in dicts and lists, as it would read back from config.json."""

    def convert(value: Any) -> Any:
        if hasattr(value, "to_dict"):
            return value.to_dict()
        if isinstance(value, np.generic):
            return value.item()
        raise InputError(
            f"A config holds numbers, text, lists and sections, not {value!r}. Name your own code "
            "as 'module:factory', or pass it to calib_jax.train as method= or model=."
        )

    copied = json.loads(json.dumps(config, default=convert))
    if not isinstance(copied, dict):
        raise InputError(f"A config must be a ConfigDict, as get_config returns, not {config!r}.")
    return copied


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def locate(config: Config, path: str) -> tuple[Config, str]:
    """The section that holds a dotted path, made if need be, and the key within it."""
    *sections, name = path.split(".")
    for section in sections:
        config = config.setdefault(section, {})
        if not isinstance(config, dict):
            raise InputError(f"Unknown config key {path!r}: {section} is a value, not a section.")
    return config, name


def binning(config: Config) -> Config:
    """The keywords of the binned metrics."""
    return {key: config["evaluation"][key] for key in ("num_bins", "threshold")}


def differences(a: Config, b: Config, ignored: tuple[str, ...] = ()) -> list[str]:
    """The keys that differ, with both values. `ignored` holds the beginnings of keys."""
    first, second = dict(flatten(a)), dict(flatten(b))
    return [
        f"{key} ({first.get(key)!r:.80}, not {second.get(key)!r:.80})"
        for key in sorted(first.keys() | second.keys())
        if not key.startswith(ignored) and first.get(key) != second.get(key)
    ]


def training_differences(a: Config, b: Config) -> list[str]:
    return differences(a, b, ignored=("evaluation.", *_FREE_KEYS))


def _nearest_keys(path: str, config: Config) -> str:
    factory_keys = [key for key, _ in flatten(config) if key.partition(".")[0] in FACTORY_SECTIONS]
    known = list(dict.fromkeys([*KEYS, *factory_keys]))
    name = path.rpartition(".")[2]
    if elsewhere := [key for key in known if key.endswith(f".{name}") or key == name]:
        return f"Did you mean {' or '.join(map(repr, elsewhere))}?"
    return _checks.suggestion(path, known)
