"""Builds the model and the classifier that a config describes."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from calib_jax import models
from calib_jax._jax import placement
from calib_jax.config.baseline_variants import SMALL_FEATURE_SCALE
from calib_jax.config.factories import Registry, exported_factories
from calib_jax.config.sections import ModelConfig, TrainingConfig, UncertaintyConfig
from calib_jax.errors import InputError
from calib_jax.models import Classifier, Network
from calib_jax.models.batchensemble import BatchEnsemble
from calib_jax.models.family import Family
from calib_jax.models.forward_pass import Variables
from calib_jax.models.mimo import Mimo
from calib_jax.models.network import channel_values
from calib_jax.models.resnet import ResNet
from calib_jax.models.small import Small
from calib_jax.models.sngp import Sngp
from calib_jax.models.transformer import VisionTransformer
from calib_jax.models.wide_resnet import WideResNet
from calib_jax.runs.data_record import DataRecord

MODELS = Registry(
    built_in=exported_factories(models),
    product=nn.Module,
    option_names=("stage_per_block", "remat", "frozen_stages", "mean", "std"),
    reserved=("num_classes",),
)
FAMILIES = Registry(
    built_in={"batchensemble": BatchEnsemble, "mimo": Mimo, "sngp": Sngp}, product=Family
)


def adapt_model(
    model: nn.Module, dataset: DataRecord, config: TrainingConfig, uncertainty: UncertaintyConfig
) -> nn.Module:
    """Gives a model the run's normalisation, uncertainty family, dtype and BatchNorm axis."""
    channels = dataset.input_shape[-1]
    if is_pretrained(model) and channels not in (1, 3):
        raise InputError(f"model.pretrained takes grey or RGB images, not {channels} channels.")
    if isinstance(model, Network) and (
        dataset.moments_are_final or (model.mean, model.std) == (Network.mean, Network.std)
    ):
        model = model.clone(mean=tuple(dataset.mean), std=tuple(dataset.std))
    if uncertainty.name:
        model = _with_family(model, uncertainty)
    if config.dtype != "float32":
        model = _with_field(model, "dtype", jnp.dtype(config.dtype), f"dtype={config.dtype}")
    if config.sync_batch_norm:
        model = _with_field(model, "axis_name", placement.AXIS, "sync_batch_norm=True")
    return model


def is_pretrained(model: nn.Module) -> bool:
    return isinstance(model, ResNet | VisionTransformer) and bool(model.pretrained)


def build_model(section: ModelConfig, num_classes: int) -> nn.Module:
    arguments = dict(section.arguments)
    if section.name in MODELS.built_in:
        for name in ("mean", "std"):
            if (values := arguments.pop(name, None)) is not None:
                arguments[name] = channel_values(f"model.{name}", values)
    return MODELS.build("model", section.name, arguments, supplied={"num_classes": num_classes})


def variable_shapes(classifier: Classifier, input_shape: list[int]) -> Variables:
    """The shapes and dtypes of the model's variables. It also checks that the classifier runs."""

    def initialize() -> Variables:
        inputs = jnp.zeros((1, *input_shape))
        variables = dict(classifier.model.init(jax.random.key(0), inputs, train=False))
        if classifier.num_samples > 1:
            classifier.logits(variables, inputs)
        return variables

    return jax.eval_shape(initialize)


def _with_family(model: nn.Module, section: UncertaintyConfig) -> nn.Module:
    if not isinstance(model, Small | WideResNet):
        raise InputError(
            f"{section.name} works with the networks small and wide_resnet, not with "
            f"{type(model).__name__}. Choose the recipe small or wrn."
        )
    if model.frozen_stages:
        raise InputError(f"{section.name} trains every layer, so set model.frozen_stages to 0.")
    arguments = section.arguments
    if section.name == "sngp" and isinstance(model, Small):
        arguments = {"feature_scale": SMALL_FEATURE_SCALE, **arguments}
    return model.clone(family=FAMILIES.build("uncertainty", section.name, arguments))


def _with_field(model: nn.Module, field: str, value: Any, setting: str) -> nn.Module:
    if field not in {x.name for x in dataclasses.fields(model)}:
        raise InputError(
            f"{setting} works through a field named {field}, which {type(model).__name__} lacks. "
            "Add it and pass it to the layers."
        )
    return model.clone(**{field: value})
