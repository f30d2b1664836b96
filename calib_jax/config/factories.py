"""Calls the factory that a config section names: one of ours, or a user's `module:factory`."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

from calib_jax._utils import checks
from calib_jax.config import user_modules
from calib_jax.errors import InputError

Factory = Callable[..., Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Registry:
    """The factories of one kind of part, such as models.

    Attributes:
      built_in: our factories by name.
      product: the type that every factory must return.
      option_names: the keys that our factories accept through their `**options`.
      reserved: the arguments that a run supplies itself, which messages don't suggest.
    """

    built_in: Mapping[str, Factory]
    product: type
    option_names: tuple[str, ...] = ()
    reserved: tuple[str, ...] = ()

    def find(self, path: str, name: Any) -> Factory:
        """`path` is the section's place in the config, for messages."""
        if isinstance(name, str) and ":" in name:
            return user_modules.resolve_function(f"{path}.name", name)
        if not isinstance(name, str) or name not in self.built_in:
            raise InputError(
                f"Unknown {path}.name {name!r}. {checks.suggestion(str(name), self.built_in)} Or "
                "name your own as module:factory."
            )
        return self.built_in[name]

    def accepted_keys(self, factory: Factory) -> list[str] | None:
        """The keywords that a config may give a factory, or None if it takes any."""
        if factory in self.built_in.values() and self.option_names:
            return [x for x in (*_named(factory), *self.option_names) if x not in self.reserved]
        parameters = inspect.signature(factory).parameters.values()
        return None if any(x.kind is x.VAR_KEYWORD for x in parameters) else _named(factory)

    def unaccepted_keys(self, factory: Factory, keys: Iterable[str]) -> list[str]:
        accepted = self.accepted_keys(factory)
        return [] if accepted is None else [key for key in keys if key not in (*accepted, "name")]

    def build(
        self,
        path: str,
        name: str | None,
        arguments: Mapping[str, Any],
        *,
        supplied: Mapping[str, Any] | None = None,
        offered: Mapping[str, Any] | None = None,
    ) -> Any:
        """Calls the named factory with keywords, and checks what it returns.

        Args:
          arguments: the keys that the config gives it.
          supplied: what the run always passes, such as a model's `num_classes`.
          offered: what the run passes only if the factory has a parameter of that name.
        """
        factory = self.find(path, name)
        if unknown := self.unaccepted_keys(factory, arguments):
            choices = [x for x in self.accepted_keys(factory) or [] if x not in self.reserved]
            advice = checks.suggestion(unknown[0], choices) if choices else "It takes no keys."
            raise InputError(f"Unknown config key '{path}.{unknown[0]}' for {name!r}. {advice}")
        wanted = {key: x for key, x in (offered or {}).items() if key in _named(factory)}
        keywords = {**wanted, **arguments, **(supplied or {})}
        try:
            inspect.signature(factory).bind(**keywords)
        except TypeError as error:
            available = f" It may take {', '.join(offered)}." if offered else ""
            raise InputError(f"{path}: {name!r} can't be called: {error}.{available}") from error
        try:
            product = factory(**keywords)
        except ValueError as error:
            if factory not in self.built_in.values():  # a user's error keeps its traceback
                raise
            names_a_key = str(error).partition(" ")[0] in keywords
            raise InputError(f"{path}{'.' if names_a_key else ': '}{error}") from error
        if not isinstance(product, self.product):
            article = "an" if self.product.__name__[0] in "AEIOU" else "a"
            raise InputError(
                f"{path}: {name!r} must return {article} {self.product.__name__}, not "
                f"{type(product).__name__}."
            )
        return product


def name_and_arguments(section: Any) -> tuple[Any, dict[str, Any]]:
    """A section's name and its other keys. A name alone stands for a section."""
    if not isinstance(section, dict):
        return section, {}
    return section.get("name"), {key: value for key, value in section.items() if key != "name"}


def exported_factories(module: ModuleType) -> dict[str, Factory]:
    return {name: getattr(module, name) for name in module.__all__ if name.islower()}


def _named(factory: Factory) -> list[str]:
    parameters = inspect.signature(factory).parameters.values()
    return [x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
