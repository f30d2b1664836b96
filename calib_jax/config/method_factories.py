"""Builds a method from its config section, with the augmentations and methods nested in it."""

from calib_jax import augmentations, methods
from calib_jax._utils.storage import Json
from calib_jax.config.factories import Registry, exported_factories, name_and_arguments
from calib_jax.errors import InputError
from calib_jax.types import Augmentation, Method

METHODS = Registry(built_in=exported_factories(methods), product=Method)
AUGMENTATIONS = Registry(
    built_in={
        name: factory
        for name, factory in exported_factories(augmentations).items()
        if factory is not augmentations.from_function
    },
    product=Augmentation,
)


def build_method(section: Json, path: str = "method") -> Method:
    name, arguments = name_and_arguments(section)
    factory = METHODS.find(path, name)
    if factory is methods.combine:
        _require_only_parts(path, arguments)
        arguments = {key: build_method(part, f"{path}.{key}") for key, part in arguments.items()}
    elif "augmentation" in arguments and not METHODS.unaccepted_keys(factory, ["augmentation"]):
        nested = name_and_arguments(arguments["augmentation"])
        arguments["augmentation"] = AUGMENTATIONS.build(f"{path}.augmentation", *nested)
    return METHODS.build(path, name, arguments)


def _require_only_parts(path: str, arguments: Json) -> None:
    """Refuses a key that belongs to one of the combined methods, but was set beside them."""
    parts = {name: x for name, x in arguments.items() if isinstance(x, dict)}
    for key in arguments.keys() - parts.keys():
        for name, part in parts.items():
            factory = METHODS.find(f"{path}.{name}", part.get("name"))
            if key in (METHODS.accepted_keys(factory) or []):
                raise InputError(
                    f"{path} combines several methods. For {path}.{key}, write {path}.{name}.{key}."
                )
