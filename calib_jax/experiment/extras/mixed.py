"""Scores under `<split>_mixup_inference/`, with a temperature of their own."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from calib_jax import _devices, _hosts, mit
from calib_jax._files import Json
from calib_jax.attacks import Predict
from calib_jax.data.splits import stratified_sample
from calib_jax.evaluation import scores
from calib_jax.evaluation.passes import Pass
from calib_jax.experiment import schema
from calib_jax.experiment.extras.trained import Extra, Trained
from calib_jax.experiment.run_data import MOST_BYTES_ON_A_DEVICE, RunData
from calib_jax.runs.directory import HELD_OUT_SPLITS
from calib_jax.types import Batch


def plan(config: schema.Config, data: RunData) -> list[Extra]:
    asked = config["evaluation"]["mixup_inference"] != "off"
    return [functools.partial(_score, config)] if asked else []


def _score(config: schema.Config, trained: Trained) -> Json:
    keys, held_out = config["evaluation"], trained.held_out
    one_pass = keys["mixup_inference"] == "one_pass"
    name = "mixup_inference_one_pass" if one_pass else "mixup_inference"
    _hosts.say(f"Running Mixup Inference with {keys['mixup_draws']} draws")
    model, mesh, splits = held_out.model, held_out.data.mesh, held_out.data.splits
    if config["dtype"] != "float32":  # decoupling amplifies rounding
        model = model.clone(dtype=jnp.float32)
    room = MOST_BYTES_ON_A_DEVICE * len(splits["train"]) // splits["train"].nbytes
    partners = stratified_sample(splits["train"], room).decoded()
    pool: dict[str, Any] = {"pool": partners.inputs}
    if one_pass:
        pool["pool_logits"] = Pass(model, mesh)(trained.variables, held_out.batches(partners))
    settings = {"num_draws": keys["mixup_draws"], "concentration": _concentration(config)}

    def infer(key: jax.Array, predict: Predict, batch: Batch, pool: dict[str, Any]) -> jax.Array:
        return mit.mixup_inference(key, predict, batch.inputs, **pool, **settings)

    run = functools.partial(Pass(model, mesh, infer), shared=_devices.replicate(pool, mesh))
    predictions = held_out.predict(trained.variables, HELD_OUT_SPLITS, run)
    for split, predicted in predictions.items():
        trained.keep(f"{split}_{name}", predicted.logits, splits[split], predicted.fingerprint)
    scored = scores.score_splits(
        predictions, temperature_objective=keys["temperature_objective"], **schema.binning(config)
    )
    return {
        key.replace("/", f"_{name}/") if "/" in key else f"{name}/{key}": value
        for key, value in scored.items()
    }


def _concentration(config: schema.Config) -> float:
    """The one that was asked for, or else the one that the method trained with, or else 1."""
    trained = [x for key, x in schema.flatten(config["method"]) if key.endswith("concentration")]
    return config["evaluation"]["mixup_concentration"] or (trained[0] if trained else 1.0)
