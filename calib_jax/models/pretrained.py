"""Gives a network its pretrained weights. ResNets are matched by torchvision's names."""

import re
from typing import Any

import numpy as np
from flax import traverse_util

from calib_jax._utils.text import warn
from calib_jax.errors import InputError
from calib_jax.models.forward_pass import Variables
from calib_jax.models.resnet import ResNet
from calib_jax.models.transformer import VisionTransformer
from calib_jax.models.transformer_weights import with_transformer_weights
from calib_jax.models.weight_files import read_safetensors

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
# Patterns that turn the names of the transformers library's ResNets into torchvision's, in order.
_FROM_TRANSFORMERS: dict[str, Any] = {
    r"embedder\.embedder\.": "layer.0.",
    r"encoder\.stages\.(\d+)\.layers\.": lambda match: f"layer{int(match[1]) + 1}.",
    r"layer\.(\d)\.convolution": lambda match: f"conv{int(match[1]) + 1}",
    r"layer\.(\d)\.normalization": lambda match: f"bn{int(match[1]) + 1}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    r"^classifier\.1\.": "fc.",
}


def with_pretrained_weights(model: ResNet | VisionTransformer, variables: Variables) -> Variables:
    """Returns a copy of `variables` that holds the weights that `model.pretrained` names.

    The head keeps its initial values unless the file's head has the same number of classes.
    """
    source = str(model.pretrained)
    if isinstance(model, VisionTransformer):
        return with_transformer_weights(model, variables, read_safetensors(source))
    weights = read_safetensors(source)
    for pattern, replacement in _FROM_TRANSFORMERS.items():
        weights = {re.sub(pattern, replacement, name): x for name, x in weights.items()}
    weights = _strip_wrapper_prefixes(weights)
    result = traverse_util.flatten_dict(variables)
    for path, initial in result.items():
        name = _torch_name(path, convolutions=3 if model.bottleneck else 2)
        loaded = weights.pop(name, np.empty(0))
        loaded = loaded.transpose(2, 3, 1, 0) if loaded.ndim == 4 else loaded.T
        if loaded.shape == initial.shape:
            result[path] = loaded.astype(initial.dtype)
        elif path[1] != "head":
            raise _mismatch(source, f"its {name} is missing or has another shape")
    if weights:
        raise _mismatch(source, f"it also has {min(weights)}")
    return traverse_util.unflatten_dict(result)


def _mismatch(source: str, cause: str) -> InputError:
    return InputError(
        f"model.pretrained: {source} doesn't fit this network: {cause}. It must be a plain "
        "ResNet from timm, torchvision or transformers, of the depth that model.name gives. For a "
        "transformer, set model.name to vit."
    )


def _torch_name(path: tuple[str, ...], convolutions: int) -> str:
    _, part, layer, leaf = path
    kind, number = layer.split("_")
    if part == "head":
        module = "fc"
    elif int(number) == convolutions:
        module = f"downsample.{int(kind != 'Conv')}"
    else:
        module = f"{'conv' if kind == 'Conv' else 'bn'}{int(number) + 1}"
    if block := re.fullmatch(r"groups_(\d+)_(\d+)", part):
        module = f"layer{int(block[1]) + 1}.{block[2]}.{module}"
    return f"{module}.{_LEAVES.get(leaf, leaf)}"


def _strip_wrapper_prefixes(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Removes the prefixes that DataParallel, torch.compile, Lightning and others add to names."""
    weights = {re.sub(r"\b(module|_orig_mod)\.", "", name): x for name, x in weights.items()}
    stems = [name.removesuffix("conv1.weight") for name in weights if name.endswith("conv1.weight")]
    prefix = min(stems, key=len, default="")
    weights = {name.removeprefix(prefix): x for name, x in weights.items()}
    # The head may be a Sequential. It can be loaded only if it has a single layer with weights.
    head = {name: weights.pop(name) for name in list(weights) if re.match(r"fc\.\d+\.", name)}
    if len({name.rpartition(".")[0] for name in head}) == 1:
        weights |= {f"fc.{name.rpartition('.')[2]}": x for name, x in head.items()}
    elif head:
        warn(["model.pretrained: the file's head has several layers, so it is not loaded."])
    return weights
