"""Linen networks, split into stages. A config's `model.name` is a name from here.

Each factory takes `num_classes`, and as keywords the fields of `Network`.
"""

from calib_jax.models.classifier import Classifier
from calib_jax.models.densenet import densenet121
from calib_jax.models.network import Network
from calib_jax.models.resnet import resnet18, resnet50, resnet110, resnet152
from calib_jax.models.small import small
from calib_jax.models.wide_resnet import wide_resnet

__all__ = [
    "Classifier",
    "Network",
    "densenet121",
    "resnet18",
    "resnet50",
    "resnet110",
    "resnet152",
    "small",
    "wide_resnet",
]
