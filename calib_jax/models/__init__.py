"""Flax Linen networks that are split into stages. Each factory's name is a valid `model.name`.

Each factory takes `num_classes`, and accepts the fields of `Network` as keyword arguments.
"""

from calib_jax.models.classifier import Classifier
from calib_jax.models.compact import compact
from calib_jax.models.densenet import densenet121
from calib_jax.models.network import Network
from calib_jax.models.resnet import resnet18, resnet50, resnet110, resnet152
from calib_jax.models.small import small
from calib_jax.models.transformer import vit
from calib_jax.models.wide_resnet import wide_resnet

__all__ = [
    "Classifier",
    "Network",
    "compact",
    "densenet121",
    "resnet18",
    "resnet50",
    "resnet110",
    "resnet152",
    "small",
    "vit",
    "wide_resnet",
]
