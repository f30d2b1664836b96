"""Resolves a config: from a config file, from overrides, or from a stored run."""

from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from calib_jax._jax import multihost
from calib_jax._utils import nested
from calib_jax._utils.storage import Json
from calib_jax.config import overrides, recipes
from calib_jax.config.fields import plain
from calib_jax.config.method_factories import AUGMENTATIONS, METHODS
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
    """Applies the text of `--config.KEY=VALUE` flags, by key, to a copy of the config."""
    return overrides.apply(config, texts, _REGISTRIES)
