"""The config's `evaluation` section: what is measured once training has ended."""

import dataclasses
from typing import Any

from calib_jax import attacks
from calib_jax.calibrators.temperature import OBJECTIVES
from calib_jax.config import fields, user_modules
from calib_jax.config.factories import name_and_arguments
from calib_jax.config.fields import COUNT, NAME, SEED, Section, key
from calib_jax.errors import InputError
from calib_jax.runs.corruption_scores import ALL_TYPES


def _corruption_kind(name: str, value: Any) -> None:
    if not isinstance(value, bool | None) and value not in ("published", "generated"):
        raise InputError(f"{name} must be published, generated, True or False, got {value!r}.")


def _custom_entry(name: str, entry: Any) -> None:
    """It is "module:factory", or a dict of that `name` and the factory's arguments."""
    user_modules.require_reference(name, name_and_arguments(entry)[0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationConfig(Section):
    """The keys that all evaluations share, and then those of each."""

    batch_size: int = key(256, COUNT)
    last_epochs: int = key(1, COUNT)
    num_bins: int = key(15, fields.integer(at_least=1, at_most=100_000))
    threshold: float = key(0.6, fields.number(at_least=0, at_most=1))
    temperature_objective: str = key("nll", fields.choice(*OBJECTIVES))
    save_logits: bool = key(False, fields.boolean)
    metrics: tuple[str, ...] = key((), fields.list_of(user_modules.require_reference))

    cost: bool = key(False, fields.boolean)

    ood: tuple[str, ...] = key((), fields.list_of(fields.text))
    ood_dir: str | None = key(None, NAME)
    ood_size: int | None = key(None, fields.optional(COUNT))
    ood_neighbors: int = key(1, COUNT)
    ood_scores: tuple[str, ...] = key((), fields.list_of(user_modules.require_reference))

    corruptions: str | bool | None = key(None, _corruption_kind)
    corruptions_dir: str | None = key(None, NAME)
    corruption_types: tuple[str, ...] = key((), fields.list_of(fields.choice(*ALL_TYPES)))
    corruptions_size: int | None = key(None, fields.optional(COUNT))
    corruptions_seed: int = key(0, SEED)

    mixup_inference: str = key("off", fields.choice("off", "general", "one_pass"))
    mixup_draws: int = key(15, fields.integer(at_least=1, at_most=10_000))
    mixup_concentration: float | None = key(None, fields.optional(fields.number(above=0)))

    attack_eps: tuple[float, ...] = key((), fields.list_of(fields.number(at_least=0, at_most=1)))
    attack_steps: int = key(50, COUNT)
    attack_restarts: int = key(3, fields.integer(at_least=1, at_most=100_000))
    attack_objectives: tuple[str, ...] = key(
        ("cross_entropy", "margin"), fields.list_of(fields.choice(*attacks.OBJECTIVES), at_least=1)
    )
    attack_size: int | None = key(None, fields.optional(COUNT))
    attack_validation: bool = key(False, fields.boolean)

    custom: tuple[Any, ...] = key((), fields.list_of(_custom_entry))

    def references(self) -> list[str]:
        """Every `module:function` that scoring calls."""
        return [
            *self.metrics,
            *self.ood_scores,
            *(name_and_arguments(entry)[0] for entry in self.custom),
        ]
