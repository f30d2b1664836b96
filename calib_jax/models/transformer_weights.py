"""Converts the `transformers` library's ViT and DINOv2 weights to ours."""

import re

import jax
import numpy as np
from flax import traverse_util

from calib_jax.errors import InputError
from calib_jax.models.forward_pass import Variables
from calib_jax.models.transformer import ARCHITECTURES, VisionTransformer

_ATTENTION = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
_ATTENTION["projection"] = "attention.output.dense"
_VIT_LAYERS = _ATTENTION | {
    "attention_norm": "layernorm_before",
    "mlp_norm": "layernorm_after",
    "hidden": "intermediate.dense",
    "output": "output.dense",
}
_DINOV2_LAYERS = _ATTENTION | {
    "attention_norm": "norm1",
    "mlp_norm": "norm2",
    "hidden": "mlp.fc1",
    "output": "mlp.fc2",
    "attention_gain": "layer_scale1.lambda1",
    "mlp_gain": "layer_scale2.lambda1",
}
_OUTSIDE_THE_BLOCKS = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "norm": "layernorm",
    "Dense_0": "classifier",
}
_WRAPPER_PREFIXES = re.compile(r"^((module|_orig_mod|model|vit|dinov2)\.)+")
_UNUSED = ("embeddings.mask_token", "pooler.", "classifier.")


def with_transformer_weights(
    model: VisionTransformer, variables: Variables, weights: dict[str, np.ndarray]
) -> Variables:
    """The head keeps its initial values unless the file's has the same number of classes."""
    weights = {_WRAPPER_PREFIXES.sub("", name): x for name, x in weights.items()}
    params = traverse_util.flatten_dict(variables["params"])
    blocks = {path[0] for path in params if path[0].startswith("groups")}
    in_order = sorted(blocks, key=lambda name: [int(number) for number in name.split("_")[1:]])
    layers = _DINOV2_LAYERS if model.is_dinov2 else _VIT_LAYERS
    _fold_in_positions(weights, params["stem", "positions"].shape)
    for path, initial in params.items():
        part, layer, *leaf = path
        if not (name := _OUTSIDE_THE_BLOCKS.get(layer)):
            name = f"encoder.layer.{in_order.index(part)}.{layers[layer]}"
        name += "" if not leaf else ".bias" if leaf == ["bias"] else ".weight"
        loaded = weights.pop(name, np.empty(0))
        if leaf == ["kernel"]:
            loaded = loaded.transpose(2, 3, 1, 0) if loaded.ndim == 4 else loaded.T
        if loaded.shape == initial.shape:
            params[path] = loaded.astype(initial.dtype)
        elif layer != "Dense_0":
            raise _mismatch(model, f"its {name} is missing or has another shape")
    if others := [name for name in weights if not name.startswith(_UNUSED)]:
        raise _mismatch(model, f"it also has {min(others)}")
    return {**variables, "params": traverse_util.unflatten_dict(params)}


def _fold_in_positions(weights: dict[str, np.ndarray], shape: tuple[int, ...]) -> None:
    """Adds the class token's position to the token, and resizes the others to our grid."""
    token, positions = (_OUTSIDE_THE_BLOCKS[name] for name in ("class_token", "positions"))
    if token not in weights or np.ndim(weights.get(positions, 0)) != 3:
        return
    table = weights[positions].astype(np.float32)
    side, width = round((table.shape[1] - 1) ** 0.5), table.shape[2]
    if table.shape != (1, 1 + side**2, shape[-1]) or weights[token].shape != (1, 1, width):
        return
    weights[token] = weights[token].astype(np.float32) + table[:, :1]
    # JAX's usual bicubic kernel differs from PyTorch's, enough to move the features by 5%.
    grid = table[:, 1:].reshape(1, side, side, width)
    weights[positions] = np.asarray(jax.image.resize(grid, shape, "cubic-pytorch", False))


def _mismatch(model: VisionTransformer, cause: str) -> InputError:
    return InputError(
        f"model.pretrained: {model.pretrained} doesn't fit this transformer: {cause}. It must be a "
        "ViT or a DINOv2 with the names of the transformers library, and model.architecture must "
        f"say which: {', '.join(ARCHITECTURES)}. For a ResNet, change model.name."
    )
