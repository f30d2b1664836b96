"""Resolves a config: from a config file, from overrides, or from a stored run."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from calib_jax._jax import multihost
from calib_jax._utils import nested
from calib_jax._utils.storage import Json
from calib_jax.config import recipes
from calib_jax.config.fields import plain
from calib_jax.config.method_factories import AUGMENTATIONS, METHODS
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.models.from_config import MODELS
from calib_jax.training.optimizers import OPTIMIZERS
from calib_jax.training.run_writer import open_run

_REGISTRIES = {
    "method": METHODS,
    "augmentation": AUGMENTATIONS,
    "model": MODELS,
    "optimizer": OPTIMIZERS,
}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def make_config(
    dataset: str, variants: Mapping[str, Mapping[str, Any] | recipes.Variant], words: str
) -> ConfigDict:
    """Makes a complete config, for a config file's `get_config(words)` to return.

    Args:
      dataset: the name of one of our folders of configs, such as "cifar10" or "custom".
      variants: a `method` section for each variant, by name, or what a function in
        `families` returns. The first is the default.
      words: a variant, a recipe, both with a comma between them, or "".

    Returns:
      A mutable config with every key filled in.
    """
    # Types are checked when the run starts, so an integer's key can take a fraction.
    return ConfigDict(freeze(recipes.assemble(dataset, variants, words)).to_dict(), type_safe=False)


@multihost.together()
def stored_config(output_dir: epath.PathLike) -> Json:
    """A stored run's config, with every key filled in."""
    return freeze(open_run(output_dir).config).to_dict()


def with_earlier_defaults(config: Json, earlier_defaults: Sequence[Json]) -> Json:
    """A copy with a stored run's `earlier_defaults`, wherever it has today's in their place."""
    config = plain(config)
    for change in earlier_defaults:
        path, present = change["section"], dict(nested.flatten(config))
        if dict(nested.flatten(change["today"], f"{path}.")).items() <= present.items():
            parent, name = nested.locate(config, path)
            others = {key: x for key, x in parent[name].items() if key not in change["today"]}
            parent[name] = others | change["then"]
    return config


def override(config: Any, texts: Mapping[str, str]) -> Json:
    """Applies the text of `--config.KEY=VALUE` flags, by dotted key, to a copy of the config."""
    config = plain(config)
    # Names go first, so that they drop only the old factory's keys and none typed beside them.
    for path in sorted(texts, key=lambda path: (not path.endswith(".name"), path.count("."))):
        section, key = nested.locate(config, path)
        value = texts[path] if _is_text(path, texts[path]) else _parse(texts[path])
        if key == "name" and "." in path:
            for stale in _keys_to_drop(path.removesuffix(".name"), section, value):
                del section[stale]
        section[key] = value
    return config


def spelled(path: str, value: Any) -> str:
    """The text that `override` reads as this value."""
    is_misread = isinstance(value, str) and not _is_text(path, value) and _parse(value) != value
    return repr(value) if is_misread else str(value)


def _keys_to_drop(path: str, section: Json, new_name: Any) -> set[str]:
    """The keys of a section that no longer apply once it names another factory."""
    top, is_new = path.partition(".")[0], new_name != section.get("name")
    if path in ("data", "schedule", "uncertainty", "posthoc"):
        return section.keys() - Config.sections()[path].defaults().keys() if is_new else set()
    if top not in _REGISTRIES:
        return set()
    kind = "augmentation" if path.endswith(".augmentation") else top
    registry = _REGISTRIES[kind]
    dropped = set(registry.unaccepted_keys(registry.find(path, new_name), section))
    if path == "optimizer":
        dropped -= {"backbone_rate_factor"}  # ours, whichever factory is named
    if is_new:
        # A method's `weight` or `smoothing` is its own, and optax's Adams take `nesterov` too.
        dropped |= section.keys() - {"augmentation"} if kind == "method" else {"nesterov"}
    return dropped & section.keys()


def _is_text(path: str, text: str) -> bool:
    """Names and paths are never parsed: a folder may well be called 2024."""
    may_be_none = path.endswith(("_dir", "_column")) or path in (
        "init_from",
        "averaging.name",
        "uncertainty.name",
        "posthoc.name",
        "run_name",
    )
    if may_be_none:
        return text.lower() not in ("none", "null")
    return path.rpartition(".")[2] == "name"


def _parse(text: str) -> Any:
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (int, float, ast.literal_eval):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
