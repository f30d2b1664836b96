"""Reads the first release's results.json, which left its settings in config.json."""

import collections
import re

from calib_jax._utils.storage import Json
from calib_jax.runs.results import PROVENANCE

_CORRUPTION_KEY = re.compile(
    r"(test|generated)/(calibrated_)?(accuracy|nll|ece|types|examples)_\w+"
)
_SPLIT_KEY = re.compile(r"temperature\w*|(test|test_last_epochs|validation|calibration)/\w+")


def with_provenance(stored: Json, evaluation: Json) -> Json:
    """Adds what later releases store, given the `evaluation` section of the run's config."""
    keys_by_evaluation = collections.defaultdict(list)
    for key in stored:
        if name := _evaluation_of(key):
            keys_by_evaluation[name].append(key)
    evaluations = {
        name: {"settings": _settings(name, evaluation), "keys": keys}
        for name, keys in keys_by_evaluation.items()
    }
    provenance = {"config": {}, "evaluations": evaluations, "metrics": {}, "user_code": {}}
    return {**stored, PROVENANCE: provenance}


def _evaluation_of(key: str) -> str | None:
    if match := _CORRUPTION_KEY.fullmatch(key):
        return "published_corruptions" if match[1] == "test" else "generated"
    if match := re.match(r"\w*?(mixup_inference(_one_pass)?)/", key):
        return match[1]
    if key.startswith(("test_pgd_", "ood/")):
        return key.rpartition("/")[0]
    return "splits" if _SPLIT_KEY.fullmatch(key) else None


def _settings(name: str, evaluation: Json) -> Json:
    """That release kept results that the config no longer asked for. Their settings are lost."""

    def pick(*keys: str) -> Json:
        return {key: evaluation.get(key) for key in keys}

    if name.startswith("ood/"):
        return {"inference_samples": 1, **pick("ood_size", "ood_dir")}
    shared = {"inference_samples": 1, **pick("num_bins", "threshold", "temperature_objective")}
    if name == "splits":
        return shared | pick("last_epochs")
    if name.startswith("test_pgd_"):
        radii = sorted(evaluation.get("attack_eps", []))
        names = [f"test_pgd_{eps:g}" for eps in radii]
        own = pick("attack_steps", "attack_restarts", "attack_objectives", "attack_size")
        own["attack_eps"] = radii[: names.index(name) + 1] if name in names else None
        is_asked_for = name in names
    elif name.startswith("mixup_inference"):
        own = pick("mixup_draws", "mixup_concentration")
        form = "one_pass" if name.endswith("one_pass") else "general"
        is_asked_for = evaluation.get("mixup_inference") == form
    else:
        place = "corruptions_seed" if name == "generated" else "corruptions_dir"
        own = pick("corruption_types", "corruptions_size", place)
        other_kind = "published" if name == "generated" else "generated"
        kind = evaluation.get("corruptions") or bool(evaluation.get("corruptions_dir"))
        is_asked_for = kind not in (False, other_kind)
    return shared | (own if is_asked_for else {"unknown": True})
