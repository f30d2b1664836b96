"""Each example's worst case under PGD, and the error that is left after CCAT's rejection."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from calib_jax import _devices, attacks
from calib_jax._keys import step_key
from calib_jax.metrics.arrays import softmax
from calib_jax.models.calling import Variables, predict
from calib_jax.types import Batch

_STEP_FRACTION = 0.25
_KEPT_SHARE = 0.99


def worst_case_logits(
    model: nn.Module,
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
    logits_of = _devices.jit(functools.partial(predict, model))
    start, worse = jax.jit(attacks.uniform_start), jax.jit(_worse)

    # One step a call, since a compiled loop is slow on a CPU and an unrolled one compiles slowly.
    @functools.partial(_devices.jit, static_argnames="objective")
    def step(
        variables: Variables, attacked: jax.Array, batch: Batch, eps: float, objective: str
    ) -> tuple[jax.Array, jax.Array]:
        frozen = functools.partial(predict, model, variables)
        return attacks.pgd_step(
            frozen, attacked, batch.inputs, batch.labels, eps, _STEP_FRACTION, objective
        )

    def candidates(index: int, batch: Batch, eps: float) -> Iterator[jax.Array]:
        for attempt, (_, objective) in enumerate(itertools.product(range(restarts), objectives)):
            attacked = start(step_key(0, index, f"attack {attempt}"), batch.inputs, eps)
            for _ in range(num_steps):
                attacked, logits = step(variables, attacked, batch, eps, objective)
                yield logits
            yield logits_of(variables, attacked)

    found: dict[float, list[np.ndarray]] = {eps: [] for eps in radii}
    for index, batch in enumerate(batches):
        worst = logits_of(variables, batch.inputs)
        for eps in radii:
            for logits in candidates(index, batch, eps) if eps else ():
                worst = worse(worst, logits, batch.labels)
                between_steps()
            rows, mask = _devices.gather((worst, batch.mask))
            found[eps].append(rows[mask])
    return {eps: np.concatenate(parts) for eps, parts in found.items()}


def _worse(first: jax.Array, second: jax.Array, labels: jax.Array) -> jax.Array:
    def harm(logits: jax.Array) -> jax.Array:
        top_wrong = jnp.exp(attacks.objective_values(logits, labels, "confidence"))
        return (logits.argmax(axis=-1) != labels) + top_wrong

    return jnp.where((harm(second) > harm(first))[:, None], second, first)


def rejection_threshold(logits: np.ndarray, labels: np.ndarray) -> float:
    """The highest confidence that keeps 99% of the right predictions; NaN if none is right."""
    right = _confidence(logits)[logits.argmax(axis=1) == labels]
    return (
        float(np.sort(right)[::-1][int(np.ceil(_KEPT_SHARE * len(right))) - 1])
        if len(right)
        else np.nan
    )


def scores_after_rejection(
    clean: np.ndarray, attacked: np.ndarray, labels: np.ndarray, threshold: float
) -> dict[str, float]:
    """The share of attacked inputs that are rejected, and the error among accepted examples.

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
