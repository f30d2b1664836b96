"""Upgrades a run's records to the current format. Nothing else asks how old a run is.

Format 1 gained keys from release to release, and a missing key means what was done before it
existed. In format 2 every key is present, and says so itself.
"""

import collections
import re
from collections.abc import Iterator

from calib_jax._utils.storage import Json
from calib_jax.runs.results import PROVENANCE

_CORRUPTION_KEY = re.compile(
    r"(test|generated)/(calibrated_)?(accuracy|nll|ece|types|examples)_\w+"
)
_SPLIT_KEY = re.compile(r"temperature\w*|(test|test_last_epochs|validation|calibration)/\w+")


def upgrade(record: Json, results: Json | None) -> tuple[Json, Json | None]:
    """Takes config.json and results.json as they were parsed, and may change them in place.

    Each has its own version, since a stop can come between the writing of the two.
    """
    if record.pop("format_version") == 1:
        record = _record_from_format_1(record)
    if results is not None and results.pop("format_version") == 1:
        results.setdefault(PROVENANCE, _provenance(results, record)).setdefault("user_inputs", {})
    return record, results


def _record_from_format_1(record: Json) -> Json:
    absent: Json = {
        "inference": {"samples": 1},
        "versions": {},
        "user_code": {},
        "user_inputs": {},
        "tracks_inputs": "user_inputs" in record,
        "starting_weights": {},
        "earlier_defaults": [],
        "warnings": [],
    }
    record = absent | record | {"dataset": _dataset_from_format_1(record["dataset"])}
    for path, section in _autolabel_sections(record["method"], "method"):
        step_size = section.get("step_size", 0.02)
        today: Json = {"noise_test_below": 1000}
        if step_size is None and not section.setdefault("noise_test_below", 0):
            then = {"noise_test_below": 0}
        elif step_size is not None and "total_step_size" not in section:
            # Short runs took the paper's step, which is for 200 epochs, and now take a scaled one.
            today |= {"step_size": None, "total_step_size": round(200 * step_size, 10)}
            then = {"step_size": step_size}
        else:
            continue
        record["earlier_defaults"].append({"section": path, "today": today, "then": then})
    return record


def _autolabel_sections(section: Json, path: str) -> Iterator[tuple[str, Json]]:
    if section.get("name") == "autolabel":
        yield path, section
    for key, part in section.items():
        if isinstance(part, dict):
            yield from _autolabel_sections(part, f"{path}.{key}")


def _dataset_from_format_1(dataset: Json) -> Json:
    absent: Json = {
        "moments_are_final": False,
        "class_counts": None,
        "num_groups": {},
        "full_fingerprints": None,
        "keeps_copies_together": False,
        "has_inherited_history": False,
        "grouping": None,
        "notes": [],
        "passed_over": {},
        "warnings": [],
    }
    absent_from_preprocessing = {
        "intensity_range": None,
        "has_integer_intensities": False,
        "pillow_only": True,
        "resizing": "window",
        "resample": None,
    }
    if dataset["preprocessing"]:
        dataset["preprocessing"] = absent_from_preprocessing | dataset["preprocessing"]
    # Only the error messages were stored, and each begins with its file's name.
    messages = dataset.get("skipped", [])
    skipped = {re.split(" can't be read| is too large", x)[0]: x for x in messages}
    return absent | dataset | {"skipped": skipped}


def _provenance(results: Json, record: Json) -> Json:
    """The first release left the settings that made its results in config.json."""
    keys_by_evaluation = collections.defaultdict(list)
    for key in results:
        if name := _evaluation_of(key):
            keys_by_evaluation[name].append(key)
    evaluations = {
        name: {"settings": _settings(name, record["evaluation"]), "keys": keys}
        for name, keys in keys_by_evaluation.items()
    }
    config = {name: record[name] for name in ("evaluation", "inference")}
    return {"config": config, "evaluations": evaluations, "metrics": {}, "user_code": {}}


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
