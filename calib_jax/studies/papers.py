"""The variants, settings and published results that the papers' studies have in common."""

import csv
import functools
import importlib.resources
from collections.abc import Sequence
from typing import Any

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.config.recipes import RECIPES
from calib_jax.errors import InputError
from calib_jax.runs.keys import describe

SMALL_IMAGES = ("svhn", "cifar10", "cifar100")
MIT_METRICS = [
    "accuracy",
    "calibrated_ece",
    "calibrated_ace",
    "calibrated_negative_log_likelihood",
    "calibrated_adaptive_ece",
    "calibrated_thresholded_ece",
]


def variant(config: str, keys: Json | None = None, **others: Any) -> Json:
    """`config` is `family:variant`, and `keys` are the method's."""
    keys = {f"method.{key}": value for key, value in (keys or {}).items()}
    return {"config": f"{{data}}/{config}", "keys": keys, **others}


def mixup_and_mit() -> Json:
    """The columns of the MIT paper's Tables A to F."""
    return {
        "ERM": variant("deterministic:erm"),
        **{
            f"Mixup ({x})": variant("mixup:standard", {"concentration": x}) for x in (0.1, 0.5, 1.0)
        },
        **{f"Mixup ({x.upper()})": variant(f"mixup:{x}") for x in ("dt", "to", "sc", "io")},
        "MIT-A": variant("mit:a", {"margin": 0.0}),
        "MIT-L (margin 0.5)": variant("mit:l"),
        "MIT-A (margin 0.5)": variant("mit:a"),
    }


def losses_and_mit() -> Json:
    """The rows of its Tables G and H."""
    swept = (
        ("Label smoothing", "label_smoothing", "smoothing", (0.01, 0.05, 0.1)),
        ("Focal", "focal", "gamma", (1, 2, 3)),
        ("MMCE", "mmce", "weight", (0.1, 0.5, 1)),
        ("DCA", "dca", "weight", (0.1, 0.5, 1)),
    )
    return {
        "ERM": variant("deterministic:erm"),
        "Brier": variant("deterministic:brier"),
        **{
            f"{title} ({value})": variant(f"deterministic:{name}", {key: value})
            for title, name, key, values in swept
            for value in values
        },
        "MIT-A": variant("mit:a", {"margin": 0.0}),
    }


def autolabel_ablations() -> Json:
    """The rows of the AutoLabel paper's Tables 1 and 2, each against its own augmentation."""
    blocks = {
        "AugMix": {
            "": variant("augmix:standard"),
            " + LS": variant("augmix:label_smoothing"),
            " + TS": {"scaled": "AugMix"},
            " + AutoLabel": variant("autolabel:augmix"),
        },
        "mixup": {
            "": variant("mixup:standard"),
            " + TS": {"scaled": "mixup"},
            " + AutoLabel": variant("autolabel:mixup"),
        },
        "Adversarial": {
            "": variant("adversarial:standard"),
            " + LS": variant("adversarial:label_smoothing"),
            " + multiple eps": variant("adversarial:multi_eps"),
            " + AutoLabel": variant("autolabel:adversarial"),
        },
    }
    return {
        base + suffix: {**row, "baseline": base}
        for base, rows in blocks.items()
        for suffix, row in rows.items()
    }


def study(
    words: str, recipe: str, settings: Sequence[tuple[str, str]], variants: Json, **others: Any
) -> Json:
    """A study at the paper's scale, unless `words` shrink it.

    Args:
      words: data sets or networks to keep, and a recipe to use in place of the paper's. Another
        recipe brings its own network, and has no published results.
      settings: pairs of a data set and a network.
    """
    chosen = {word.strip().lower() for word in words.split(",") if word.strip()}
    datasets, networks = (dict.fromkeys(part) for part in zip(*settings, strict=True))
    for word in chosen:
        checks.choice("word for this study", word, dict.fromkeys([*datasets, *networks, *RECIPES]))
    if len(recipes := chosen & RECIPES.keys() - datasets.keys()) > 1:
        raise InputError(f"Choose one recipe, not {' and '.join(sorted(recipes))}.")
    used = recipes.pop() if recipes else recipe
    kept = [
        (data, network)
        for data, network in settings
        if (data in chosen or not chosen & datasets.keys())
        and (network in chosen or not chosen & networks.keys())
    ]
    if used == recipe:
        named = {f"{data} {network}": _setting(data, network) for data, network in kept}
    else:
        named = {f"{data} {used}": {"data": data} for data, _ in kept}
    variants = {
        name: {**row, "config": f"{row['config']},{used}"} if "config" in row else row
        for name, row in variants.items()
    }
    return {"variants": variants, "settings": named, "seeds": [0, 1, 2], **others}


def _setting(data: str, network: str) -> Json:
    name = network.removesuffix("_pretrained")
    keys: Json = {"model.name": name}
    if name != network:  # torchvision's weights
        keys["model.pretrained"] = f"timm/{name}.tv_in1k"
    return {"data": data, "keys": keys, "published": _published().get((data, network), {})}


@functools.cache
def _published() -> dict[tuple[str, str], Json]:
    """As fractions, by data set and network, then by variant. Likely misprints are left out."""
    published: dict[tuple[str, str], Json] = {}
    lines = importlib.resources.files("calib_jax.studies").joinpath("published.csv").read_text()
    for row in csv.DictReader(lines.splitlines()):
        by_variant = published.setdefault((row.pop("data"), row.pop("network")), {})
        name = row.pop("variant")
        scales = {x: 100 if describe(x).metric.unit == "fraction" else 1 for x in row}
        by_variant[name] = {x: round(float(text) / scales[x], 6) for x, text in row.items() if text}
    return published
