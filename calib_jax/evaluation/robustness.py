"""PGD attacks. Each example's worst case is scored under `SPLIT_pgd_EPS/`, for each radius."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from calib_jax import attacks
from calib_jax._jax import multihost, placement, platforms
from calib_jax._jax.random_keys import step_key
from calib_jax._utils.storage import Json
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.data.run_data import RunData
from calib_jax.data.splits import stratified_sample
from calib_jax.data.statistics import require_unit_range
from calib_jax.evaluation.contract import Evaluation, TrainedModel, required_split
from calib_jax.metrics.arrays import softmax
from calib_jax.models import Classifier
from calib_jax.models.forward_pass import Variables
from calib_jax.types import Batch

_STEP_FRACTION = 0.25
_KEPT_FRACTION = 0.99
_SETTINGS = ("attack_eps", "attack_steps", "attack_restarts", "attack_objectives", "attack_size")


def plan(keys: EvaluationConfig, data: RunData) -> list[Evaluation]:
    if not keys.attack_eps:
        return []
    splits = ["test", "validation"] if keys.attack_validation else ["test"]
    return [evaluation for split in splits for evaluation in _plan_split(keys, data, split)]


def _plan_split(keys: EvaluationConfig, data: RunData, split: str) -> list[Evaluation]:
    examples = required_split(data, split, "evaluation.attack_eps")
    require_unit_range(examples, "evaluation.attack_eps")
    examples, radii = stratified_sample(examples, keys.attack_size), sorted(set(keys.attack_eps))
    worst: dict[float, np.ndarray] = {}  # one attack serves every radius

    def score(eps: float, trained: TrainedModel) -> Json:
        if not worst:
            multihost.say(
                f"Attacking {len(examples):,} {split} examples at eps {list(keys.attack_eps)}"
            )
            by_radius = worst_case_logits(
                trained.classifier,
                trained.variables,
                trained.held_out.batches(examples),
                keys.attack_eps,
                num_steps=keys.attack_steps,
                restarts=keys.attack_restarts,
                objectives=keys.attack_objectives,
                between_steps=trained.held_out.stop.check,
            )
            worst.update(by_radius)
        trained.save_logits(f"{split}_pgd_{eps:g}", worst[eps], examples)
        scores = trained.score(worst[eps], examples.labels)
        if validation := trained.predictions.get("validation"):
            threshold = rejection_threshold(validation.logits, validation.labels)
            scores |= scores_after_rejection(worst[0], worst[eps], examples.labels, threshold)
        return scores

    return [
        Evaluation(
            name=f"{split}_pgd_{eps:g}",
            run=functools.partial(score, eps),
            # A radius's worst case includes the attacks at smaller radii.
            settings=keys.pick(*_SETTINGS) | {"attack_eps": radii[: index + 1]},
        )
        for index, eps in enumerate(radii)
    ]


def worst_case_logits(
    classifier: Classifier,
    variables: Variables,
    batches: Iterable[Batch],
    radii: Sequence[float],
    *,
    num_steps: int,
    restarts: int,
    objectives: Sequence[str],
    between_steps: Callable[[], None] = lambda: None,
) -> dict[float, np.ndarray]:
    """For each radius, and for 0, the logits of each example's worst input.

    The candidates are the clean input and every iterate of every attack at that radius or less.
    A wrong prediction is worse than a right one, and then the higher wrong probability is worse.
    """
    radii = sorted({0.0, *radii})
    logits_of = placement.jit(classifier.logits)
    start, worse = jax.jit(attacks.uniform_start), jax.jit(_worse)
    # On a CPU, a compiled loop is slow and an unrolled one compiles slowly.
    steps_per_call = num_steps if platforms.is_accelerator() else 1

    @functools.partial(placement.jit, static_argnames="objective")
    def advance(variables: Variables, carry: Any, batch: Batch, eps: float, objective: str) -> Any:
        frozen = functools.partial(classifier.logits, variables)

        def step(_: int, carry: Any) -> Any:
            attacked, worst = carry
            attacked, logits = attacks.pgd_step(
                frozen, attacked, batch.inputs, batch.labels, eps, _STEP_FRACTION, objective
            )
            return attacked, _worse(worst, logits, batch.labels)

        return jax.lax.fori_loop(0, steps_per_call, step, carry)

    def attack(index: int, batch: Batch, eps: float, worst: jax.Array) -> jax.Array:
        for attempt, (_, objective) in enumerate(itertools.product(range(restarts), objectives)):
            attacked = start(step_key(0, index, f"attack {attempt}"), batch.inputs, eps)
            for _ in range(num_steps // steps_per_call):
                attacked, worst = advance(variables, (attacked, worst), batch, eps, objective)
                between_steps()
            worst = worse(worst, logits_of(variables, attacked), batch.labels)
        return worst

    parts: dict[float, list[np.ndarray]] = {eps: [] for eps in radii}
    for index, batch in enumerate(batches):
        worst = logits_of(variables, batch.inputs)
        for eps in radii:
            worst = attack(index, batch, eps, worst) if eps else worst
            rows, mask = multihost_utils.process_allgather((worst, batch.mask), tiled=True)
            parts[eps].append(rows[mask])
    return {eps: np.concatenate(rows) for eps, rows in parts.items()}


def _worse(first: jax.Array, second: jax.Array, labels: jax.Array) -> jax.Array:
    def harm(logits: jax.Array) -> jax.Array:
        top_wrong = jnp.exp(attacks.objective_values(logits, labels, "confidence"))
        return (logits.argmax(axis=-1) != labels) + top_wrong

    return jnp.where((harm(second) > harm(first))[:, None], second, first)


def rejection_threshold(logits: np.ndarray, labels: np.ndarray) -> float:
    """The highest confidence that keeps 99% of the right predictions; NaN if none is right."""
    right = _confidence(logits)[logits.argmax(axis=1) == labels]
    num_kept = int(np.ceil(_KEPT_FRACTION * len(right)))
    return float(np.sort(right)[-num_kept]) if num_kept else np.nan


def scores_after_rejection(
    clean: np.ndarray, attacked: np.ndarray, labels: np.ndarray, threshold: float
) -> dict[str, float]:
    """The fraction of attacked inputs that are rejected, and the error among accepted examples.

    An example counts as accepted if its clean input is, or if a wrong one gets through: an attack
    that is rejected can't remove a right example from the count.
    """
    passes = _confidence(attacked) >= threshold
    fooled = passes & (attacked.argmax(axis=1) != labels)
    accepted = fooled | (_confidence(clean) >= threshold)
    return {
        "rejection_threshold": threshold,
        "rejection_rate": float(1 - passes.mean()),
        "error_after_rejection": float(fooled[accepted].mean()) if accepted.any() else np.nan,
    }


def _confidence(logits: np.ndarray) -> np.ndarray:
    return softmax(logits).max(axis=1)
