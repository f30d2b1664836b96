"""Joins the config's own sections with the keys and factories that other packages declare."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from calib_jax._utils.storage import Json
from calib_jax.config import overrides, recipes, step_sizes, validation
from calib_jax.config.method_factories import AUGMENTATIONS, METHODS
from calib_jax.config.sections import Config
from calib_jax.evaluation import suite
from calib_jax.models.from_config import MODELS
from calib_jax.runs.directory import RECORDS
from calib_jax.training.optimizers import OPTIMIZERS

DEFAULTS = validation.declared_keys(suite.SECTIONS)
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


def freeze(config: Any) -> Config:
    return validation.freeze(config, suite.SECTIONS)


def freeze_stored(stored: Json) -> Config:
    """The config within a run's config.json."""
    config = {name: value for name, value in stored.items() if name not in RECORDS}
    return freeze(config | {"method": step_sizes.upgraded(config["method"])})


def override(config: Any, texts: Mapping[str, str]) -> Json:
    """Applies the text of `--config.KEY=VALUE` flags, by key, to a copy of the config."""
    return overrides.apply(config, texts, _REGISTRIES)
