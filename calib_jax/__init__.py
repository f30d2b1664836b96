"""Train image classifiers whose confidence can be trusted.

Names load on first use, so that `import calib_jax.metrics` and `calib-jax --help` stay light.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from calib_jax import errors

if TYPE_CHECKING:
    from calib_jax.evaluation import Evaluation
    from calib_jax.experiment import get_config, load, score, train
    from calib_jax.metrics.definitions import Metric
    from calib_jax.posthoc import Posthoc
    from calib_jax.types import Augmentation, Batch, Context, DataInfo, Method, forward

__all__ = [
    "Augmentation",
    "Batch",
    "Context",
    "DataInfo",
    "Evaluation",
    "Method",
    "Metric",
    "Posthoc",
    "forward",
    "get_config",
    "load",
    "score",
    "train",
]

_HOMES = {
    "Evaluation": "evaluation",
    "Metric": "metrics.definitions",
    **dict.fromkeys(("get_config", "load", "score", "train"), "experiment"),
    "Posthoc": "posthoc",
}
_MODULES = [x.name for x in pkgutil.iter_modules(__path__) if not x.name.startswith("_")]


def __getattr__(name: str) -> Any:
    try:
        if name in _MODULES:
            return importlib.import_module(f"calib_jax.{name}")
        if name in __all__:
            return getattr(importlib.import_module(f"calib_jax.{_HOMES.get(name, 'types')}"), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(errors.what_to_install(error), name=error.name) from error
    raise AttributeError(f"module 'calib_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES])
