"""A table's metrics: their names, their titles, and which way is better.

A name is a key of results.json, where `test/` may be left out, or one of `DERIVED`.
"""

import re

from calib_jax import _checks
from calib_jax.evaluation.scores import METRIC_TITLES

PLAIN = [*METRIC_TITLES, *(f"calibrated_{name}" for name in METRIC_TITLES if name != "accuracy")]
# Worked out from a run's saved predictions.
DERIVED = {
    "histogram_ece": "ECE after histogram binning",
    "beta_ece": "ECE after beta calibration",
    "top_label_histogram_ece": "ECE after top-label binning",
    "top_label_beta_ece": "ECE after top-label beta",
    "optimal_ece": "Optimal ECE (oracle)",
}
DEFAULT = ["accuracy", "ece", "calibrated_ece", "negative_log_likelihood"]
CORRUPTED = [
    f"{family}{name}_{mean}_corrupted"
    for family in ("", "generated/")
    for mean in ("mean", "partial_mean")
    for name in ("accuracy", "ece")
]
_OF_AN_ATTACK = {"error_after_rejection": "Error after rejection"}
_TREATMENTS = {
    "test_mixup_inference": "Mixup Inference",
    "test_mixup_inference_one_pass": "one pass",
}
_SHIFTED = re.compile(r"(generated/)?(calibrated_)?(accuracy|nll|ece)_(\w+)")


def require_possible(name: str) -> None:
    """Before any run has results to check it against."""
    short = str(name).removeprefix("test/")
    if "/" not in short and not _SHIFTED.fullmatch(short):
        _checks.choice("metric", short, [*PLAIN, *DERIVED, "temperature"])


def title(name: str) -> str:
    if name in DERIVED:
        return DERIVED[name]
    if name in PLAIN:
        base = name.removeprefix("calibrated_")
        return "Calibrated " * (base != name) + METRIC_TITLES[base]
    family, _, base = name.rpartition("/")
    if (base in PLAIN or base in _OF_AN_ATTACK) and (treatment := _treatment(family)):
        return f"{_OF_AN_ATTACK.get(base) or title(base)} ({treatment})"
    match = _SHIFTED.fullmatch(name)
    if not match or match[4] not in ("mean_corrupted", "partial_mean_corrupted"):
        return name
    metric = (
        "Calibrated " * bool(match[2])
        + {"accuracy": "cAcc", "nll": "cNLL", "ece": "cECE"}[match[3]]
    )
    notes = ["generated"] * bool(match[1]) + ["partial"] * match[4].startswith("partial")
    return f"{metric} ({', '.join(notes)})" if notes else metric


def _treatment(family: str) -> str | None:
    if family.startswith("test_pgd_"):
        return f"PGD {family.removeprefix('test_pgd_')}"
    return _TREATMENTS.get(family)


def higher_is_better(name: str) -> bool:
    return bool(re.search(r"accuracy|auroc|aupr", name.rpartition("/")[2]))


def is_percentage(name: str) -> bool:
    base = name.rpartition("/")[2].removeprefix("calibrated_")
    return bool(re.match(r"accuracy|ace$|(\w+_)?ece|auroc|aupr|fpr|rejection|error", base))


def after_scaling(name: str) -> str:
    """The metric that a temperature turns this one into."""
    family, slash, base = name.rpartition("/")
    is_moved = re.match(r"negative_log|nll|brier|ece|ace|adaptive_ece|thresholded_ece", base)
    return f"{family}{slash}calibrated_{base}" if is_moved else name


def stored_noise_floor(name: str) -> str | None:
    """The name under which results.json keeps a corrupted ECE's floor."""
    match = _SHIFTED.fullmatch(name)
    return name.replace("ece_", "ece_noise_floor_", 1) if match and match[3] == "ece" else None
