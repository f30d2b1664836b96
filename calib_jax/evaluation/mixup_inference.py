"""Mixup Inference. Its results go under `SPLIT_mixup_inference/`, with their own temperature."""

import functools
from typing import Any

import jax

from calib_jax import mit
from calib_jax._jax import multihost, placement
from calib_jax._utils import nested
from calib_jax._utils.storage import Json
from calib_jax.attacks import Predict
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.config.sections import MethodConfig
from calib_jax.data.run_data import MAX_BYTES_ON_A_DEVICE
from calib_jax.data.splits import stratified_sample
from calib_jax.evaluation.contract import Evaluation, TrainedModel
from calib_jax.evaluation.passes import Pass
from calib_jax.types import Batch


def plan(keys: EvaluationConfig, method: MethodConfig) -> list[Evaluation]:
    if keys.mixup_inference == "off":
        return []
    is_one_pass = keys.mixup_inference == "one_pass"
    name = "mixup_inference_one_pass" if is_one_pass else "mixup_inference"
    # By default, the concentration that the method trained with, or 1 if it has none.
    method_keys = nested.flatten(method.to_dict())
    trained_with = (value for key, value in method_keys if key.endswith("concentration"))
    concentration = keys.mixup_concentration or next(trained_with, 1.0)
    run = functools.partial(_score, keys, concentration, name)
    settings = keys.pick("mixup_draws", "mixup_concentration")
    return [Evaluation(name=name, run=run, settings=settings)]


def _score(keys: EvaluationConfig, concentration: float, name: str, trained: TrainedModel) -> Json:
    multihost.say(f"Running Mixup Inference with {keys.mixup_draws} draws")
    classifier = trained.classifier.in_float32()  # decoupling amplifies rounding errors
    held_out = trained.held_out
    mesh, splits = held_out.data.mesh, held_out.data.splits
    room = MAX_BYTES_ON_A_DEVICE * len(splits["train"]) // splits["train"].nbytes
    partners = stratified_sample(splits["train"], room).decoded()
    pool: dict[str, Any] = {"pool": partners.inputs}
    if keys.mixup_inference == "one_pass":
        batches = held_out.batches(partners)
        pool["pool_logits"] = Pass(classifier.logits, mesh)(trained.variables, batches)
    settings: Json = {"num_draws": keys.mixup_draws, "concentration": concentration}

    def infer(key: jax.Array, predict: Predict, batch: Batch, pool: dict[str, Any]) -> jax.Array:
        return mit.mixup_inference(key, predict, batch.inputs, **pool, **settings)

    shared = placement.replicate(pool, mesh)
    run = functools.partial(Pass(classifier.logits, mesh, infer), shared=shared)
    predictions = held_out.predict(trained.variables, compute_logits=run)
    for split, predicted in predictions.items():
        fingerprint = predicted.fingerprint or ""
        trained.save_logits(f"{split}_{name}", predicted.logits, splits[split], fingerprint)
    scores = trained.scorer.score_splits(predictions)
    return {key.replace("/", f"_{name}/"): value for key, value in scores.items()}
