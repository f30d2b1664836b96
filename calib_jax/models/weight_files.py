"""Reads a safetensors file and the configs beside it, from a path or from Hugging Face."""

import functools
import json
import re

import jax.numpy as jnp
import numpy as np
from etils import epath

from calib_jax._utils.storage import Json
from calib_jax.errors import InputError

_FILE = "model.safetensors"
_PICKLES = (".pt", ".pth", ".bin", ".ckpt")
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}


class FetchError(InputError):
    """Hugging Face couldn't be asked for a file, or refused it."""


def read_safetensors(source: str) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError, deserialize

    path = epath.Path(source).expanduser()
    if source.lower().endswith(_PICKLES):
        raise InputError(
            f"model.pretrained: {source} is a pickle, and those are never loaded. Save its "
            "state_dict with safetensors.torch.save_file."
        )
    if path.is_dir():
        path /= _FILE
    elif _is_hub_name(source):
        path = _from_the_hub(source, _FILE) or path / _FILE
    if not path.exists():
        raise InputError(
            f"model.pretrained: there is no file {path}. Give a .safetensors file, or a Hugging "
            "Face name such as timm/resnet18.a1_in1k."
        )
    try:
        return {
            name: np.frombuffer(x["data"], _DTYPES[x["dtype"]]).reshape(x["shape"])
            for name, x in deserialize(path.read_bytes())
            if not name.endswith("num_batches_tracked")
        }
    except (SafetensorError, KeyError) as error:
        raise InputError(
            f"model.pretrained: {path} is cut short, or is not a safetensors file of floats "
            f"({error})."
        ) from error


def read_json_beside(source: str, file: str) -> Json:
    """A JSON file of the weights' folder. It is empty if there is none, or the weights are bare."""
    weights, path = epath.Path(source).expanduser(), None
    if _is_hub_name(source):
        path = _from_the_hub(source, file)
    elif weights.is_dir():
        path = weights / file
    elif weights.name == _FILE:
        path = weights.parent / file
    if path is None or not path.exists():
        return {}
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"model.pretrained: {path} can't be read as a JSON object ({error}). Fix or remove it."
        ) from error


def _is_hub_name(source: str) -> bool:
    is_file = source.lower().endswith((".safetensors", *_PICKLES))
    has_the_form = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    return bool(has_the_form) and not is_file and not epath.Path(source).exists()


@functools.cache  # a study asks once for each of its runs
def _from_the_hub(name: str, file: str) -> epath.Path | None:
    """Returns None if the repository is known to have no such file."""
    try:
        import huggingface_hub
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
    except ImportError as error:
        raise FetchError(
            f"model.pretrained: fetching {name} needs `pip install huggingface_hub`. Or give the "
            "path of its folder."
        ) from error
    try:
        return epath.Path(huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # the client's own errors, and its HTTP library's
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        reason = str(error).strip().partition("\n")[0]
        raise FetchError(
            f"model.pretrained: can't fetch {file} of {name} from Hugging Face: {reason} Check "
            "the name and the network, or give a local folder."
        ) from error
