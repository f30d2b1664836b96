"""Reads timm's or torchvision's ResNet weights from a safetensors file."""

import re

import jax.numpy as jnp
import numpy as np
from etils import epath
from flax import traverse_util

from calib_jax._text import warn
from calib_jax.errors import InputError
from calib_jax.models.calling import Variables
from calib_jax.models.resnet import ResNet

_FILE = "model.safetensors"
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def with_pretrained_weights(model: ResNet, variables: Variables) -> Variables:
    """Returns a copy of `variables` that holds the weights that `model.pretrained` names.

    The head keeps its initial values unless the file's head has the same number of classes.
    """
    source = str(model.pretrained)
    weights = _read(source)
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
        f"model.pretrained: {source} doesn't fit this network: {cause}. It must be timm's or "
        "torchvision's plain ResNet of the depth that model.name gives."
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


def _read(source: str) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError, deserialize

    path = epath.Path(source).expanduser()
    if source.lower().endswith((".pt", ".pth", ".bin", ".ckpt")):
        raise InputError(
            f"model.pretrained: {source} is a pickle, and those are never loaded. Save its "
            "state_dict with safetensors.torch.save_file."
        )
    if path.is_dir():
        path /= _FILE
    elif not path.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)", source):
        path = _from_the_hub(source)
    if not path.exists():
        raise InputError(
            f"model.pretrained: there is no file {path}. Give a .safetensors file, or a Hugging "
            "Face name such as timm/resnet18.a1_in1k."
        )
    try:
        weights = {
            name: np.frombuffer(x["data"], _DTYPES[x["dtype"]]).reshape(x["shape"])
            for name, x in deserialize(path.read_bytes())
            if not name.endswith("num_batches_tracked")
        }
    except (SafetensorError, KeyError) as error:
        raise InputError(
            f"model.pretrained: {path} is cut short, or is not a safetensors file of floats "
            f"({error})."
        ) from error
    return _strip_wrapper_prefixes(weights)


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


def _from_the_hub(name: str) -> epath.Path:
    try:
        import huggingface_hub
    except ImportError as error:
        raise InputError(
            f"model.pretrained: fetching {name} needs `pip install huggingface_hub`. Or give the "
            f"path of its {_FILE}."
        ) from error
    try:
        return epath.Path(huggingface_hub.hf_hub_download(name, _FILE))
    except Exception as error:  # the client's own errors, and its HTTP library's
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"model.pretrained: can't fetch {_FILE} of {name} from Hugging Face: {reason} Check "
            "the name and the network, or give a local file."
        ) from error
