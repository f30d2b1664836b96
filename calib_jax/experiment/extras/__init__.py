"""The evaluations that a config can ask for on top of the plain scores."""

import re

from calib_jax import _hosts
from calib_jax._files import Json
from calib_jax.evaluation import corruption_scores
from calib_jax.experiment.extras import attacked, corrupted, mixed, other_distributions
from calib_jax.experiment.extras.trained import Extra
from calib_jax.experiment.run_data import RunData
from calib_jax.experiment.schema import Config

# By how their evaluation keys begin.
_MODULES = {
    "ood": other_distributions,
    "corruption": corrupted,
    "mixup_": mixed,
    "attack_": attacked,
}


def plan(config: Config, data: RunData, scored_with: Config | None = None) -> list[Extra]:
    """Those that are asked for. What would fail after training is refused now.

    Where the keys differ from `scored_with` in some extras' alone, the others' results stand.
    """
    changed = [key for key, old in (scored_with or {}).items() if config["evaluation"][key] != old]
    needs_all = not changed or not all(key.startswith(tuple(_MODULES)) for key in changed)
    return [
        extra
        for start, module in _MODULES.items()
        if needs_all or any(key.startswith(start) for key in changed)
        for extra in module.plan(config, data)
    ]


def without_outdated(results: Json, config: Config, scored_with: Config) -> Json:
    """Less the extras' results, if they were scored with other bins or another temperature."""
    keys = ("num_bins", "threshold", "temperature_objective")
    if not (changed := [key for key in keys if config["evaluation"][key] != scored_with[key]]):
        return results
    kept = {
        key: value
        for key, value in results.items()
        if not corruption_scores.family(key) and not re.match(r"test_pgd_|\w*mixup_inference", key)
    }
    if len(kept) < len(results):
        _hosts.say(
            f"evaluation.{changed[0]} has changed, so of the scores under attack, corruption and "
            "Mixup Inference, only those that the keys ask for are kept, and computed again."
        )
    return kept
