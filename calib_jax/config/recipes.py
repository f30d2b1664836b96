"""Recipes: the network, optimiser and schedule that any method can run under."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from calib_jax._utils import checks, nested
from calib_jax._utils.storage import Json
from calib_jax.config.fields import plain
from calib_jax.errors import InputError

RECIPES: dict[str, dict[str, Any]] = {
    # uncertainty-baselines' CIFAR recipe, which the AutoLabel paper uses.
    "wrn": {
        "num_epochs": 200,
        "batch_size": 512,
        "micro_batch_size": 64,
        "model": {"name": "wide_resnet"},
        "optimizer": {
            "learning_rate": 0.1,
            "momentum": 0.9,
            "nesterov": True,
            "weight_decay": 4e-4,
        },
        "schedule": {
            "name": "step",
            "reference_batch_size": 128,
            "warmup_epochs": 1,
            "decay_fractions": [60 / 200, 120 / 200, 160 / 200],
            "decay_factor": 0.2,
        },
        "data": {"crop_padding": 2, "flip": True},
    },
    # The MIT paper's.
    "resnet": {
        "num_epochs": 350,
        "batch_size": 128,
        "model": {"name": "resnet18"},
        "optimizer": {
            "learning_rate": 0.1,
            "momentum": 0.9,
            "nesterov": False,
            "weight_decay": 1e-4,
        },
        "schedule": {
            "name": "step",
            "decay_fractions": [150 / 350, 250 / 350],
            "decay_factor": 0.1,
        },
        "data": {"crop_padding": 4, "flip": True},
        "evaluation": {"last_epochs": 10, "temperature_objective": "ece"},
    },
    # uncertainty-baselines' ImageNet recipe, which the AutoLabel paper uses.
    "imagenet": {
        "num_epochs": 90,
        "batch_size": 4096,
        "micro_batch_size": 128,
        "model": {"name": "resnet50", "imagenet_stem": True},
        "optimizer": {
            "learning_rate": 0.1,
            "momentum": 0.9,
            "nesterov": True,
            "weight_decay": 2e-4,
            "decay_norm_layers": False,
        },
        "schedule": {
            "name": "step",
            "reference_batch_size": 256,
            "warmup_epochs": 5,
            "decay_fractions": [30 / 90, 60 / 90, 80 / 90],
            "decay_factor": 0.1,
        },
        "data": {"image_size": 224, "center_crop": 224 / 256, "min_crop_area": 0.08, "flip": True},
    },
    # Ours, for a few hundred images a class.
    "finetune": {
        "num_epochs": 10,
        "batch_size": 32,
        "keep_best": "accuracy",
        "model": {"name": "resnet18", "pretrained": True},
        "optimizer": {
            "name": "adamw",
            "learning_rate": 5e-4,
            "momentum": 0.9,
            "weight_decay": 0.05,
            "decay_norm_layers": False,
        },
        "schedule": {"name": "cosine", "warmup_epochs": 1},
        "data": {"min_image_size": 96, "max_image_size": 224, "flip": True},
        "evaluation": {"batch_size": 64},
    },
    # Ours, for a CPU. The optimiser and the schedule aren't used.
    "probe": {
        "num_epochs": 1,
        "batch_size": 32,
        "probe": {"enabled": True},
        "model": {"name": "vit", "pretrained": "facebook/dinov2-small"},
        "data": {"min_image_size": 224, "max_image_size": 224},
        "evaluation": {"batch_size": 8},
    },
    # Ours. With no crop or flip this network grows overconfident, as the large ones do.
    "small": {
        "num_epochs": 15,
        "batch_size": 128,
        "model": {"name": "small"},
        "optimizer": {
            "learning_rate": 0.05,
            "momentum": 0.9,
            "nesterov": True,
            "weight_decay": 5e-4,
        },
        "schedule": {"name": "cosine", "warmup_epochs": 1},
    },
}

# Each data set's default recipe, and its own `data` keys.
_DATASETS: dict[str, tuple[str, dict[str, Any]]] = {
    "cifar10": ("wrn", {"validation_size": 5000}),
    "cifar100": ("wrn", {"validation_size": 5000}),
    "svhn": ("resnet", {"validation_size": 5000, "crop_padding": 0, "flip": False}),
    "tiny_imagenet": ("resnet", {"validation_size": 0.1}),
    "imagenet": ("imagenet", {"validation_size": 0.02, "center_crop": 224 / 256}),
    "quickstart": ("small", {"validation_size": 1000}),
    "custom": ("small", {}),
}
# These recipes' networks are made for small images.
_SHRUNK = {
    (data, recipe) for data in ("imagenet", "custom") for recipe in ("wrn", "resnet", "small")
}
_CHANGES: dict[tuple[str, str], dict[str, Any]] = {
    ("tiny_imagenet", "resnet"): {
        "num_epochs": 200,
        "batch_size": 64,
        "optimizer.learning_rate": 0.01,
        "schedule.decay_fractions": [100 / 200, 150 / 200],
        "data.crop_padding": 8,
    },
    # At 64 pixels the head has four times the inputs, and the full rate makes it diverge.
    ("tiny_imagenet", "small"): {"optimizer.learning_rate": 0.0125},
    ("imagenet", "small"): {"optimizer.learning_rate": 0.0125},
    ("custom", "small"): {"batch_size": 32, "optimizer.learning_rate": 0.0125},
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """A variant that sets more than its `method` section.

    Attributes:
      by_recipe: for each recipe that the variant can run under, further values by dotted key. A
        dict replaces a whole section.
    """

    method: Mapping[str, Any]
    by_recipe: Mapping[str, Mapping[str, Any]]


def assemble(dataset: str, variants: Mapping[str, Mapping[str, Any] | Variant], words: str) -> Json:
    """The keys that a data set, a variant and a recipe set. `words` chooses the last two."""
    checks.choice("data set", dataset, _DATASETS)
    default_recipe, data_keys = _DATASETS[dataset]
    chosen = [word.strip().lower() for word in words.split(",") if word.strip()]
    for word in chosen:
        if word not in variants and word not in RECIPES:
            raise InputError(
                f"Unknown variant or recipe {word!r}. This config's variants are "
                f"{', '.join(variants)}; the recipes are {', '.join(RECIPES)}."
            )
    variant = _at_most_one("variant", [w for w in chosen if w in variants]) or next(iter(variants))
    recipe = _at_most_one("recipe", [w for w in chosen if w in RECIPES]) or default_recipe
    if not isinstance(entry := variants[variant], Variant):
        entry = Variant(entry, {recipe: {}})
    if recipe not in entry.by_recipe:
        raise InputError(
            f"This config can't run under the {recipe} recipe, whose network or training it can't "
            f"change. Its recipes are {', '.join(entry.by_recipe)}."
        )
    config = plain({**RECIPES[recipe], "method": entry.method})
    config.setdefault("data", {}).update(name=dataset, **data_keys)
    if (dataset, recipe) in _SHRUNK:
        config["data"]["max_image_size"] = 64
    changes = plain({**_CHANGES.get((dataset, recipe), {}), **entry.by_recipe[recipe]})
    for path, value in changes.items():
        section, name = nested.locate(config, path)
        section[name] = value
    return config


def _at_most_one(kind: str, words: list[str]) -> str | None:
    if len(set(words)) > 1:
        raise InputError(f"Choose one {kind}, not {' and '.join(words)}.")
    return words[0] if words else None
