"""Reads a safetensors file, from a path or from Hugging Face."""

import re

import jax.numpy as jnp
import numpy as np
from etils import epath

from calib_jax.errors import InputError

_FILE = "model.safetensors"
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}


def read_safetensors(source: str) -> dict[str, np.ndarray]:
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
