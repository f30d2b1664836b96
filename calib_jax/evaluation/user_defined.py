"""Loads the user's own metrics and evaluations, which a config names as `module:function`."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from calib_jax.config import user_modules
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.config.factories import Registry, name_and_arguments
from calib_jax.errors import InputError
from calib_jax.evaluation.contract import Evaluation
from calib_jax.metrics import definitions
from calib_jax.metrics.definitions import METRICS, RUN_METRICS, Metric

_EVALUATIONS = Registry(built_in={}, product=Evaluation)
_RESERVED_NAMES = ("test", "validation", "calibration", "train", "test_last_epochs")


def plan(keys: EvaluationConfig) -> list[Evaluation]:
    evaluations = []
    for reference, arguments in map(name_and_arguments, keys.to_dict()["custom"]):
        evaluation = _EVALUATIONS.build("evaluation.custom", reference, arguments)
        if not evaluation.name or evaluation.name in _RESERVED_NAMES:
            raise InputError(
                f"evaluation.custom: {reference!r} calls its evaluation {evaluation.name!r}, which "
                "would mix its results with a split's. Give it another name."
            )
        settings = {**evaluation.settings, "factory": reference, "arguments": arguments}
        evaluations.append(dataclasses.replace(evaluation, settings=settings))
    return evaluations


def load_metrics(references: Sequence[str]) -> tuple[Metric, ...]:
    metrics: list[Metric] = []
    for reference in references:
        metric = _as_metric(reference, user_modules.resolve("evaluation.metrics", reference))
        taken = {"num_examples", *(x.name for x in (*RUN_METRICS, *metrics))}
        if metric.name in taken or metric.name.startswith("calibrated_"):
            raise InputError(
                f"evaluation.metrics: {reference!r} would be stored as test/{metric.name}, and "
                "that name is taken. Give the function another name."
            )
        try:
            inspect.signature(definitions.function_of(metric)).bind("probs", "labels")
        except TypeError as error:
            raise InputError(
                f"evaluation.metrics: {reference!r} must take (probs, labels): {error}."
            ) from error
        metrics.append(metric)
    return tuple(metrics)


def _as_metric(reference: str, found: Any) -> Metric:
    if isinstance(found, Metric) and found.function:
        return found
    if not callable(found):
        raise InputError(
            f"evaluation.metrics: {reference!r} must be a function of (probs, labels), or a "
            "calib_jax.Metric that has one."
        )
    name = reference.replace(":", ".").rpartition(".")[2]
    is_ours = reference.startswith("calib_jax.") and name in METRICS
    return Metric(name, function=found, **(definitions.to_json(METRICS[name]) if is_ours else {}))
