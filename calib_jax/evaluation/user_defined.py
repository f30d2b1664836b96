"""Loads the user's own metrics and evaluations, which a config names as `module:function`."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from calib_jax.config import fields, user_modules
from calib_jax.config.factories import Registry
from calib_jax.config.fields import key
from calib_jax.config.sections import Config, EvaluationConfig
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.evaluation.contract import Evaluation, EvaluationKeys
from calib_jax.metrics import definitions
from calib_jax.metrics.definitions import METRICS, RUN_METRICS, Metric

_EVALUATIONS = Registry(built_in={}, product=Evaluation)
_RESERVED_NAMES = ("test", "validation", "calibration", "train", "test_last_epochs")


def _check_entry(name: str, entry: Any) -> None:
    user_modules.require_reference(name, _split(entry)[0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Keys(EvaluationKeys):
    """Each entry is "module:factory", or a dict of that `name` and the factory's arguments."""

    custom: tuple[Any, ...] = key((), fields.list_of(_check_entry))

    def plan(self, config: Config, data: RunData) -> list[Evaluation]:
        return [_build(*_split(entry)) for entry in self.to_dict()["custom"]]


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


def references(config: EvaluationConfig) -> Iterator[str]:
    yield from config.metrics
    for part in config.parts:
        if isinstance(part, Keys):
            yield from (_split(entry)[0] for entry in part.custom)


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


def _split(entry: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(entry, dict):
        return entry, {}
    return entry.get("name"), {key: value for key, value in entry.items() if key != "name"}


def _build(reference: str, arguments: dict[str, Any]) -> Evaluation:
    evaluation = _EVALUATIONS.build("evaluation.custom", reference, arguments)
    if not evaluation.name or evaluation.name in _RESERVED_NAMES:
        raise InputError(
            f"evaluation.custom: {reference!r} calls its evaluation {evaluation.name!r}, which "
            "would mix its results with a split's. Give it another name."
        )
    settings = {**evaluation.settings, "factory": reference, "arguments": arguments}
    return dataclasses.replace(evaluation, settings=settings)
