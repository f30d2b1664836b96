"""Scores of corrupted sets, and their means, under uncertainty-baselines' keys."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from calib_jax import metrics
from calib_jax._files import Json
from calib_jax.data.published_corruptions import SEVERITIES
from calib_jax.metrics.arrays import softmax

BySet = Mapping[tuple[str, int], Mapping[str, float]]  # by type and severity

PARTIAL = "partial_mean"
_KEY = re.compile(r"(test|generated)/(calibrated_)?(accuracy|nll|ece|types|examples)_\w+")


def score_set(
    logits: np.ndarray, labels: np.ndarray, temperature: float | None, num_bins: int
) -> dict[str, float]:
    scores = {"accuracy": float(np.mean(logits.argmax(axis=1) == labels))}
    for prefix, divisor in (("", 1.0), ("calibrated_", temperature)):
        if divisor is not None:
            scaled = logits.astype(np.float64) / divisor
            scores[f"{prefix}nll"] = float(metrics.nll_from_logits(scaled, labels))
            noise = metrics.noise_floor(softmax(scaled), labels, num_bins=num_bins)
            scores |= {f"{prefix}ece": noise.ece, f"{prefix}ece_noise_floor": noise.floor}
    return scores


def summarize(by_set: BySet, named_means: Mapping[str, Sequence[str]]) -> Json:
    """Each set's scores, and their means by type, by severity and over all. Never pooled.

    A mean of `named_means` is given only if every severity of its types is there. If none is
    whole, there is one `partial_mean` over what there is.
    """
    types = list(dict.fromkeys(name for name, _ in by_set))
    whole = [name for name in types if all((name, level) in by_set for level in SEVERITIES)]
    means = {name: listed for name, listed in named_means.items() if set(listed) <= set(whole)}
    results: Json = {}
    for mean, listed in (means or {PARTIAL: types}).items():
        results[f"types_{mean}_corrupted"] = list(listed)
        results |= _mean(by_set, f"{mean}_corrupted", listed, SEVERITIES)
        for level in SEVERITIES:
            results |= _mean(by_set, f"{mean}_{level}", listed, [level])
    for name in whole:
        results |= _mean(by_set, name, [name], SEVERITIES)
    for name, level in by_set:
        results |= _mean(by_set, f"{name}_{level}", [name], [level])
    return results


def family(key: str) -> str | None:
    """The prefix of a corruption score's key in results.json, and None for any other key."""
    return match[1] if (match := _KEY.fullmatch(key)) else None


def means_in(results: Json) -> dict[tuple[str, str], str]:
    """A title for each family and mean that the results hold."""
    titles = {}
    for key, types in results.items():
        if match := re.fullmatch(r"(\w+)/types_(\w+)_corrupted", key):
            title = f"{'Published' if match[1] == 'test' else 'Generated'}, {len(types)} type"
            title += "s" * (len(types) > 1) + ", partial" * (match[2] == PARTIAL)
            titles[match[1], match[2]] = title
    return titles


def by_severity(results: Json, family: str, mean: str, metric: str) -> list[float]:
    """On clean data, then at each severity. NaN where there is none."""
    keys = [f"test/{metric}", *(f"{family}/{metric}_{mean}_{level}" for level in SEVERITIES)]
    return [results.get(key, np.nan) for key in keys]


def _mean(by_set: BySet, suffix: str, types: Collection[str], levels: Collection[int]) -> Json:
    chosen = [
        scores for (name, level), scores in by_set.items() if name in types and level in levels
    ]
    names = chosen[0] if chosen else []
    return {f"{name}_{suffix}": float(np.mean([x[name] for x in chosen])) for name in names}
