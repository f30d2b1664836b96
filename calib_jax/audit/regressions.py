"""`fail_if_worse`: fails a release whose model B is clearly worse than model A."""

import math
from collections.abc import Sequence
from typing import Any

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.audit import gates
from calib_jax.audit.served import ANSWER_METRICS
from calib_jax.errors import InputError
from calib_jax.metrics.definitions import METRICS

_NEEDS = {
    "coverage": "`target_risk` or `coverage`",
    "accepted_error": "`target_risk` or `coverage`",
    "set_coverage": "`coverage`",
    "set_size": "`coverage`",
}


def parse(metrics: Any) -> list[str]:
    """Takes names such as "ece" and "nll,accuracy", or a list of them."""
    texts = [metrics] if isinstance(metrics, str) else metrics or []
    if isinstance(texts, dict) or not all(isinstance(x, str) and "=" not in x for x in texts):
        raise InputError(f"`fail_if_worse` takes metrics' names, such as nll, got {metrics!r}.")
    names = [part.strip().lower() for text in texts for part in text.split(",")]
    return [gates.SYNONYMS.get(name, name) for name in names]


def served_keys(record: Json) -> dict[str, str]:
    """The record's key for each metric of what would be served, by the metric's name."""
    prefix = "calibrated_" if "calibrated_accuracy" in record else ""
    keys = {name: name if name in ANSWER_METRICS else prefix + name for name in METRICS}
    return {name: key for name, key in keys.items() if isinstance(record.get(key), dict)}


def better_model(key: str, test: Json, level: float, num_tests: int) -> str | None:
    """The better model's letter, if the difference is clear among this many tests."""
    if not test["p_value"] * num_tests <= 1 - level:
        return None
    higher_is_better = METRICS[key.removeprefix("calibrated_")].higher_is_better
    return "A" if (test["difference"] > 0) == higher_is_better else "B"


def judge(names: Sequence[str], record: Json, level: float) -> Json:
    """The `limits`, each with both models' values, and a sentence on each of the `failures`.

    A metric that couldn't be compared fails too, since B may be worse in it.
    """
    keys, limits, failures = dict.fromkeys(_key(name, record) for name in names), [], []
    for key in keys:
        test, metric = record[key], METRICS[key.removeprefix("calibrated_")]
        winner, failure = better_model(key, test, level, len(keys)), None
        values = f"{metric.format(test['b'])} for B against {metric.format(test['a'])} for A"
        if winner == "A":
            failure = f"{key} is clearly worse: {values}."
        elif test["b"] == math.inf:
            failure = (
                f"{key} couldn't be compared, which counts as a failure: it is infinite for B, "
                "which gives some row's true class a probability of 0. Use brier instead."
            )
        elif test["a"] != math.inf and not math.isfinite(test["high"]):
            failure = f"{key} couldn't be compared ({values}), which counts as a failure."
        limits.append({"metric": key, "a": test["a"], "b": test["b"], "passed": not failure})
        failures += [failure] if failure else []
    return {"limits": limits, "failures": failures}


def _key(name: str, record: Json) -> str:
    served = served_keys(record)
    keys = served | {key: key for key in served.values()}
    if name in ANSWER_METRICS and name not in keys:
        needed = _NEEDS.get(name, "`decision_threshold`")
        raise InputError(f"`fail_if_worse` {name} needs {needed}, or saved rules that have it.")
    if name not in keys and keys.get(name.removeprefix("calibrated_")):
        raise InputError(
            f"`fail_if_worse` {name} needs `validation`, `split` or `load_calibrator`."
        )
    checks.choice("metric for `fail_if_worse`", name, keys if name in keys else served)
    if (metric := METRICS[name.removeprefix("calibrated_")]).higher_is_better is None:
        raise InputError(
            f"`fail_if_worse` can't judge {metric.title}, where neither higher nor lower is better."
        )
    return keys[name]
