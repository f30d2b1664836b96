"""Refuses, before any run, a claim that could get no verdict once its runs have finished."""

from collections.abc import Mapping

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.runs.keys import ResultKey
from calib_jax.studies import half_samples
from calib_jax.studies.definition import Claim

_MAX_MARGIN = 0.2  # of a fraction; a larger one was probably meant in points


def require_decidable(claim: Claim, key: ResultKey, evaluations: Mapping[str, list[Json]]) -> None:
    """`evaluations` has, for each row of the table, the `evaluation` sections of its runs."""
    if not half_samples.is_supported(key):
        raise InputError(
            f"{claim.metric} can't be computed from a run's saved predictions, so its noise is "
            "unknown. Use a metric of the test split, of its corruptions or of an attack."
        )
    if key.metric.unit == "fraction" and claim.margin > _MAX_MARGIN:
        raise InputError(
            f"Its margin of {claim.margin:g} is {100 * claim.margin:g} points of {key.title}. "
            f"Give it as a fraction, such as {claim.margin / 100:g}."
        )
    for side, row in (("variant", claim.variant), ("baseline", claim.baseline)):
        checks.choice(side, row, evaluations)
        for evaluation in evaluations[row]:
            if needed := _missing_key(key, evaluation):
                raise InputError(f"{claim.metric} needs {needed}, which {row!r} doesn't set.")


def _missing_key(key: ResultKey, evaluation: Json) -> str | None:
    if key.subset != "test" or key.corruption:
        attacks = [f"test_pgd_{eps:g}" for eps in evaluation["attack_eps"]]
        if not key.corruption and key.subset not in attacks:
            return "that radius in evaluation.attack_eps"
        if key.corruption and not (evaluation["corruptions"] or evaluation["corruptions_dir"]):
            return "evaluation.corruptions"
        if key.subset == "test" and evaluation["corruptions"] == "generated":
            return "evaluation.corruptions=published"
        if not evaluation["save_logits"]:
            return "evaluation.save_logits"
    return None
