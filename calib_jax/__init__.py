"""Train image classifiers whose confidence can be trusted.

Names load on first use, so that `import calib_jax.metrics` and `calib-jax --help` stay light.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calib_jax.experiment import get_config, load, train
    from calib_jax.types import Augmentation, Batch, Context, DataInfo, Method

__all__ = ["Augmentation", "Batch", "Context", "DataInfo", "Method", "get_config", "load", "train"]

_PUBLIC_MODULES = (
    "attacks",
    "augmentations",
    "autolabel",
    "calibrators",
    "corruptions",
    "data",
    "errors",
    "experiment",
    "images",
    "losses",
    "methods",
    "metrics",
    "mit",
    "models",
    "plots",
    "training",
)


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"calib_jax.{name}")
    if name in __all__:
        home = "types" if name[0].isupper() else "experiment"
        return getattr(importlib.import_module(f"calib_jax.{home}"), name)
    raise AttributeError(f"module 'calib_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_PUBLIC_MODULES])
