"""Scores under `test_pgd_<eps>/`, for each radius of `evaluation.attack_eps`."""

import functools

from calib_jax import _hosts
from calib_jax._files import Json
from calib_jax.data import Examples
from calib_jax.data.splits import stratified_sample
from calib_jax.data.statistics import require_unit_range
from calib_jax.evaluation import robustness, scores
from calib_jax.experiment import schema
from calib_jax.experiment.extras.trained import Extra, Trained, required_test_split
from calib_jax.experiment.run_data import RunData


def plan(config: schema.Config, data: RunData) -> list[Extra]:
    if not config["evaluation"]["attack_eps"]:
        return []
    test = required_test_split(data, "evaluation.attack_eps")
    require_unit_range(test, "evaluation.attack_eps")
    test = stratified_sample(test, config["evaluation"]["attack_size"])
    return [functools.partial(_score, config, test)]


def _score(config: schema.Config, test: Examples, trained: Trained) -> Json:
    keys, held_out = config["evaluation"], trained.held_out
    _hosts.say(f"Attacking {len(test):,} test examples at eps {keys['attack_eps']}")
    worst = robustness.worst_case_logits(
        held_out.model,
        trained.variables,
        held_out.batches(test),
        keys["attack_eps"],
        num_steps=keys["attack_steps"],
        restarts=keys["attack_restarts"],
        objectives=keys["attack_objectives"],
        between_steps=held_out.stop.check,
    )
    results: Json = {}
    for eps in sorted(keys["attack_eps"]):
        scored = scores.score(
            worst[eps], test.labels, trained.temperature, **schema.binning(config)
        )
        if validation := trained.predictions.get("validation"):
            threshold = robustness.rejection_threshold(validation.logits, validation.labels)
            scored |= robustness.scores_after_rejection(
                worst[0], worst[eps], test.labels, threshold
            )
        trained.keep(f"test_pgd_{eps:g}", worst[eps], test)
        results |= scores.prefixed(f"test_pgd_{eps:g}", scored)
    return results
