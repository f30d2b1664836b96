"""Builds the classifier of a scored run from its sources and its post-hoc method."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import numpy as np

from calib_jax import posthoc
from calib_jax._jax import multihost
from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.config import user_modules
from calib_jax.config.factories import Registry, exported_factories
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.experiment import assembly, input_fingerprints
from calib_jax.models import Classifier, from_config, onnx_models
from calib_jax.models.classifier import WEIGHTS
from calib_jax.models.composites import Ensemble
from calib_jax.models.forward_pass import Variables
from calib_jax.models.outside import OutsideModel, are_same_logits, probe_inputs
from calib_jax.posthoc.classifier import PosthocClassifier
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training import checkpoints

POSTHOC = Registry(built_in=exported_factories(posthoc), product=posthoc.Posthoc)
_PROBE = "probe"  # the variables' collection for the logits of `probe_inputs`

PassedModel = nn.Module | Callable[[np.ndarray], Any] | None


def build_posthoc(config: Config) -> posthoc.Posthoc | None:
    if not (name := config.posthoc.name):
        return None
    views = {"flip": config.data.flip, "shift": -(-config.data.crop_padding // 2)}
    offered = views if name == "tta" else None
    return POSTHOC.build("posthoc", name, config.posthoc.arguments, offered=offered)


def build_classifier(config: Config, run: StoredRun, model: PassedModel) -> Classifier:
    """Of a trained or a scored run. `model` is the object that it was given in Python, if any."""
    if run.sources:
        return compose(config, run.dataset, run.sources, model)
    if model is None and config.model.name is None:
        raise InputError(
            f"The run in {run.path} was given its model in Python. Pass it again, as `model=...`."
        )
    return assembly.build_classifier(config, run.dataset, cast(nn.Module, model))


def compose(
    config: Config, dataset: DataRecord, sources: Sequence[Json], model: PassedModel
) -> Classifier:
    parts = [_part(source, config, dataset, model) for source in sources]
    shared: Json = {"num_samples": config.inference.samples, "weights": config.weights}
    classifier = Ensemble(parts=tuple(parts), **shared) if len(parts) > 1 else parts[0]
    if method := build_posthoc(config):
        return PosthocClassifier(source=classifier, method=method, **shared)
    return classifier


def _part(source: Json, config: Config, dataset: DataRecord, model: PassedModel) -> Classifier:
    if source["kind"] == "run":
        run = StoredRun.from_source(source)
        own = freeze(run.config).replace(inference=config.inference)
        return build_classifier(own, run, model)
    name, function = source["name"], model
    if config.inference.samples > 1 or jax.process_count() > 1:
        raise InputError(
            "An ONNX file or a function is called as it is, so it takes neither inference.samples "
            "nor several hosts."
        )
    if source["kind"] == "onnx":
        function = onnx_models.as_function(name, dataset.input_shape)
    elif name:
        function = user_modules.resolve_function("The source", name)
    if function is None:
        raise InputError("The run was given its function in Python. Pass it again, as `model=...`.")
    classifier = OutsideModel(
        name=name or "The function",
        function=function,
        num_classes=len(dataset.class_names),
        weights=config.weights,
    )
    classifier.require_logits(dataset.input_shape)
    return classifier


def references(config: Config, sources: Sequence[Json], *, with_models: bool) -> Iterator[str]:
    """The user's code that `build_classifier` imports."""
    names = [config.posthoc.name, config.model.name if with_models and not sources else None]
    for source in sources:
        if source["kind"] == "function":
            names.append(source["name"])
        elif source["kind"] == "run":
            run = StoredRun.from_source(source)
            names += references(freeze(run.config), run.sources, with_models=with_models)
    yield from (name for name in names if name and user_modules.is_reference(name))


def announce(run: StoredRun, model: PassedModel, others: Sequence[str | None] = ()) -> None:
    """Names the code that restoring the run will import, and `others` from its config."""
    own = references(freeze(run.config), run.sources, with_models=model is None)
    user_modules.announce([*own, *others], run.path)


def with_probe(
    classifier: Classifier,
    variables: Variables,
    config: Config,
    dataset: DataRecord,
    sources: Sequence[Json],
) -> Variables:
    """If weights or code stay outside the run, adds logits by which a change in them is noticed."""
    variables = {name: x for name, x in variables.items() if name != _PROBE}
    if classifier.is_traceable and not any(references(config, sources, with_models=False)):
        return variables
    logits = _probe_logits(classifier, variables, dataset)
    if logits.shape != (expected := (len(probe_inputs([1])), len(dataset.class_names))):
        raise InputError(f"posthoc: logits must return the shape {expected}, not {logits.shape}.")
    return variables | {_PROBE: {"logits": logits}}


def restore(
    run: StoredRun, config: Config, model: PassedModel, weights: str
) -> tuple[Classifier, Variables]:
    """A run's classifier and variables, whether it was trained or scored."""
    checks.choice("weights", weights, WEIGHTS)
    kept = {"last": True, "best": config.keep_best, "averaged": config.averaging.name}
    if run.sources and weights != config.weights:
        raise InputError(f"The run in {run.path} was scored, so it has no other `weights`.")
    if not kept[weights]:
        key = "keep_best" if weights == "best" else "averaging.name"
        raise InputError(f"The run in {run.path} has no {weights} weights: it didn't set {key}.")
    classifier = build_classifier(config, run, model)
    if not run.sources:
        classifier = dataclasses.replace(classifier, weights=weights)
        shapes = from_config.variable_shapes(classifier, run.dataset.input_shape)
        return classifier, checkpoints.read_weights(run, weights, shapes)
    variables = checkpoints.read_weights(run, weights, None)
    _require_same_predictor(run, classifier, variables)
    return classifier, variables


def _require_same_predictor(run: StoredRun, classifier: Classifier, variables: Variables) -> None:
    """The run's results and temperature hold only for the predictor that they were made with."""
    changes = []
    if not classifier.is_traceable:
        changes = multihost.on_first(lambda: input_fingerprints.changed(run.user_inputs))
    if _PROBE in variables and not changes:
        logits = _probe_logits(classifier, variables, run.dataset)
        if not are_same_logits(logits, variables[_PROBE]["logits"]):
            changes = [*run.user_code] or ["Its model"]
    if changes:
        raise changed_source(run, changes)


def changed_source(run: StoredRun, changes: Sequence[str]) -> InputError:
    return InputError(
        f"{listed(changes)} has changed since the run in {run.path} was scored from it. Put back "
        "what it was, or score it into another `output_dir`."
    )


def _probe_logits(classifier: Classifier, variables: Variables, dataset: DataRecord) -> np.ndarray:
    inputs = probe_inputs(dataset.input_shape)
    return np.asarray(classifier.compiled(classifier.logits)(variables, inputs))
