"""The evaluations that a config can ask for on top of the plain scores."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from calib_jax import _devices, mit
from calib_jax.data.sources import DeviceEvaluationSource
from calib_jax.data.splits import stratified_sample
from calib_jax.data.statistics import require_unit_range
from calib_jax.errors import InputError
from calib_jax.evaluation import robustness, scores
from calib_jax.evaluation.passes import Pass, Predict
from calib_jax.experiment import schema
from calib_jax.experiment.building import Splits
from calib_jax.experiment.held_out import HeldOut
from calib_jax.models.calling import Variables
from calib_jax.runs.directory import HELD_OUT_SPLITS, Record
from calib_jax.runs.predictions import Predictions
from calib_jax.types import Batch


def require_possible(config: schema.Config, splits: Splits) -> None:
    """Refuses now what would otherwise fail after training."""
    if not config["evaluation"]["attack_eps"]:
        return
    if "test" not in splits:
        raise InputError("evaluation.attack_eps needs test examples. Raise data.test_size.")
    require_unit_range(splits["test"], "evaluation.attack_eps")


def score_attacks(
    config: schema.Config,
    held_out: HeldOut,
    variables: Variables,
    predictions: Mapping[str, Predictions],
    temperature: float | None,
) -> Record:
    """Scores under `test_pgd_<eps>/`, for each radius of `evaluation.attack_eps`."""
    keys = config["evaluation"]
    if not keys["attack_eps"]:
        return {}
    test = stratified_sample(held_out.splits["test"], keys["attack_size"])
    print(f"Attacking {len(test):,} test examples at eps {keys['attack_eps']}", flush=True)
    source = DeviceEvaluationSource(test, held_out.num_classes, held_out.mesh)
    worst = robustness.worst_case_logits(
        held_out.model,
        variables,
        source.batches(keys["batch_size"]),
        keys["attack_eps"],
        num_steps=keys["attack_steps"],
        restarts=keys["attack_restarts"],
        objectives=keys["attack_objectives"],
    )
    results: Record = {}
    for eps in sorted(keys["attack_eps"]):
        scored = scores.score(worst[eps], test.labels, temperature, **schema.binning(config))
        if validation := predictions.get("validation"):
            threshold = robustness.rejection_threshold(validation.logits, validation.labels)
            scored |= robustness.scores_after_rejection(
                worst[0], worst[eps], test.labels, threshold
            )
        results |= scores.prefixed(f"test_pgd_{eps:g}", scored)
    return results


def score_mixup_inference(config: schema.Config, held_out: HeldOut, variables: Variables) -> Record:
    """Scores under `<split>_mixup_inference/`, with a temperature of their own."""
    keys = config["evaluation"]
    if keys["mixup_inference"] == "off":
        return {}
    one_pass = keys["mixup_inference"] == "one_pass"
    name = "mixup_inference_one_pass" if one_pass else "mixup_inference"
    print(f"Running Mixup Inference with {keys['mixup_draws']} draws", flush=True)
    model, mesh, train = held_out.model, held_out.mesh, held_out.splits["train"]
    if config["dtype"] != "float32":  # decoupling amplifies rounding
        model = model.clone(dtype=jnp.float32)
    pool: dict[str, Any] = {"pool": train.inputs}
    if one_pass:
        batches = DeviceEvaluationSource(train, held_out.num_classes, mesh).batches(
            keys["batch_size"]
        )
        pool["pool_logits"] = Pass(model, mesh)(variables, batches)
    settings = {"num_draws": keys["mixup_draws"], "concentration": _concentration(config)}

    def infer(key: jax.Array, predict: Predict, batch: Batch, pool: dict[str, Any]) -> jax.Array:
        return mit.mixup_inference(key, predict, batch.inputs, **pool, **settings)

    run = functools.partial(Pass(model, mesh, infer), shared=_devices.replicate(pool, mesh))
    scored = scores.score_splits(
        held_out.predict(variables, HELD_OUT_SPLITS, run),
        temperature_objective=keys["temperature_objective"],
        **schema.binning(config),
    )
    return {
        key.replace("/", f"_{name}/") if "/" in key else f"{name}/{key}": value
        for key, value in scored.items()
    }


def _concentration(config: schema.Config) -> float:
    """The one that was asked for, or else the one that the method trained with, or else 1."""
    trained = [x for key, x in schema.flatten(config["method"]) if key.endswith("concentration")]
    return config["evaluation"]["mixup_concentration"] or (trained[0] if trained else 1.0)
