"""Reads how a pretrained network's images were prepared, from the files beside its weights."""

import dataclasses
import math
import re
from typing import Any, NamedTuple

import numpy as np

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.models import weight_files
from calib_jax.models.network import channel_values
from calib_jax.models.resnet import ResNet
from calib_jax.models.transformer import VisionTransformer

Pretrained = ResNet | VisionTransformer

_NETWORK_FILE, _PROCESSOR_FILE = "config.json", "preprocessor_config.json"
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_KNOWN_STEPS = ("resize", "center_crop", "rescale", "normalize", "convert_rgb", "reduce_labels")
_CONVNEXT_STRETCHES_FROM = 384  # pixels
_TIMM_IMAGENET_RESNET = re.compile(r"timm/resnet(18|50|152)\.(a1|tv)_in1k")
_OTHER_STANDARD_WEIGHTS = re.compile(
    r"facebook/dinov2-(small|base|large)|google/vit-(base|large)-patch16-224"
)


class Files(NamedTuple):
    """The contents of the two files. One that is absent is empty."""

    network: Json
    processor: Json


@dataclasses.dataclass(frozen=True)
class PretrainedConfig:
    """What one of the files says about the images. It is interpreted only as far as it is used."""

    source: str
    file: str
    values: Json
    is_timm: bool

    def moments(self) -> dict[str, tuple[float, ...]]:
        """The `mean` and `std` that the file gives, for pixels in [0, 1]."""
        values, prefix = self.values, "" if self.is_timm else "image_"
        given = {name: values.get(prefix + name) for name in ("mean", "std")}
        if values.get("do_normalize") is False:
            given = {"mean": 0, "std": 1}
        factor = 1 if values.get("do_rescale") is False else values.get("rescale_factor", 1 / 255)
        checks.number(f"{self._place}: rescale_factor", factor, above=0)
        scale = 1 if math.isclose(255 * factor, 1, rel_tol=1e-6) else 255 * factor
        moments = {
            name: tuple(x / scale for x in channel_values(f"{self._place}: {name}", value, 3))
            for name, value in given.items()
            if value is not None
        }
        if scale != 1 and len(moments) < 2:
            raise InputError(
                f"{self._place} rescales the pixels, but lacks image_mean or image_std. Add them."
            )
        return moments

    def view(self) -> Json | None:
        """The `Preprocessing` fields that resize an image as the file says, if it says."""
        try:
            return self._timm_view() if self.is_timm else self._transformers_view()
        except (KeyError, IndexError, TypeError, ValueError, ZeroDivisionError) as error:
            names = ("size", "crop_size", "input_size", "crop_pct", "crop_mode", "do_center_crop")
            asked = ", ".join(
                f"{name}={self.values[name]}"
                for name in (*names, "resample", "interpolation")
                if name in self.values
            )
            raise InputError(
                f"{self._place} asks for a resizing that isn't supported ({asked}). Only a "
                "stretch to one size, or a resizing of the shorter side with a central crop, is. "
                "Set data.image_size to use the ordinary resizing instead."
            ) from error

    @property
    def _place(self) -> str:
        return f"model.pretrained: the {self.file} of {self.source}"

    def _timm_view(self) -> Json | None:
        values = self.values
        if "input_size" not in values:
            return None
        height, width = _sides(values["input_size"][1:])
        fraction, mode = values.get("crop_pct") or 0.875, values.get("crop_mode") or "center"
        resample = values.get("interpolation") or "bicubic"
        if mode == "squash" and fraction == 1:
            return _view(height, width, None, resample)
        if mode != "center" or height != width:
            raise ValueError(mode)
        return _view(height, width, math.floor(height / fraction), resample)

    def _transformers_view(self) -> Json | None:
        values = self.values
        kind = str(values.get("image_processor_type") or values.get("feature_extractor_type"))
        size, crops_by_default = values.get("size"), kind.startswith(("Bit", "CLIP"))
        crops = values.get("do_center_crop", crops_by_default or "crop_size" in values)
        if values.get("do_resize") is False or size is None:
            if crops:
                raise ValueError(size)
            return None
        number = values.get("resample", 3 if crops_by_default else 2)
        resample = dict(enumerate(_FILTERS))[number]
        if isinstance(size, dict):
            size = {name: side for name, side in size.items() if side is not None}
        is_convnext = kind.startswith("ConvNext") or "crop_pct" in values
        if isinstance(size, int) and (crops_by_default or is_convnext):
            size = {"shortest_edge": size}
        if not (isinstance(size, dict) and size.keys() == {"shortest_edge"}):
            if crops and _sides(values["crop_size"]) != _sides(size):
                raise ValueError(size)
            return _view(*_sides(size), None, resample)
        side = size["shortest_edge"]
        if is_convnext and side >= _CONVNEXT_STRETCHES_FROM:
            return _view(side, side, None, resample)
        if is_convnext:
            return _view(side, side, int(side / (values.get("crop_pct") or 0.875)), resample)
        if not crops:
            raise ValueError(size)
        return _view(*_sides(values["crop_size"]), side, resample)


def read_files(source: str) -> Files:
    try:
        network = weight_files.read_json_beside(source, _NETWORK_FILE)
        if "pretrained_cfg" in network:  # timm writes no other file
            return Files(network, {})
        return Files(network, weight_files.read_json_beside(source, _PROCESSOR_FILE))
    except weight_files.FetchError:
        # The factories' defaults are these weights' own, so their cached weights suffice offline.
        if _TIMM_IMAGENET_RESNET.fullmatch(source) or _OTHER_STANDARD_WEIGHTS.fullmatch(source):
            return Files({}, {})
        raise


def interpret(model: Pretrained, files: Files) -> PretrainedConfig | None:
    """Refuses files that describe another network, or steps that we can't take."""
    source, (network, processor) = str(model.pretrained), files
    _require_same_network(model, network)
    if processor and "data_config" not in processor:
        steps = [x for x in processor if x.startswith("do_") and x[3:] not in _KNOWN_STEPS]
        if asked := [x for x in (*steps, "rescale_offset", "include_top") if processor.get(x)]:
            raise InputError(
                f"model.pretrained: the {_PROCESSOR_FILE} of {source} sets {asked[0]}, which "
                "isn't supported, so the network would get other inputs than it was trained on. "
                "Choose other weights or, to accept that, remove the key from a copy of the folder."
            )
        return PretrainedConfig(source, _PROCESSOR_FILE, processor, is_timm=False)
    for file, values in (
        (_PROCESSOR_FILE, processor.get("data_config")),
        (_NETWORK_FILE, network.get("pretrained_cfg", network)),  # early timm didn't nest them
    ):
        if isinstance(values, dict) and values.keys() & {"mean", "std", "input_size"}:
            return PretrainedConfig(source, file, values, is_timm=True)
    return None


def usual_view(model: Pretrained) -> Json | None:
    """The resizing that weights of this kind usually have. A ResNet takes any size."""
    if isinstance(model, ResNet):
        return None
    if model.is_dinov2:
        return _view(224, 224, 256, "bicubic")
    return _view(224, 224, None, "bilinear")


def is_sized_by_the_recipe(model: Pretrained) -> bool:
    """The recipes choose the size for the ImageNet ResNets that they were made for."""
    return bool(_TIMM_IMAGENET_RESNET.fullmatch(str(model.pretrained)))


def _require_same_network(model: Pretrained, network: Json) -> None:
    """Checks the settings that change a network's outputs, but not its weights' shapes."""
    ours: Json = {"hidden_act": "relu", "downsample_in_bottleneck": False}
    if isinstance(model, VisionTransformer):
        ours = {"hidden_act": "gelu", "num_attention_heads": model.num_heads}
    elif re.search(r"resnet(blur|aa)", str(network.get("architecture"))):
        ours["architecture"] = "a plain ResNet"
    for name, value in ours.items():
        if network.get(name, value) != value:
            remedy = "Check model.name, or choose other weights."
            if name == "num_attention_heads":
                remedy = f"Set model.architecture, or model.num_heads={network[name]}."
            raise InputError(
                f"model.pretrained: the {_NETWORK_FILE} of {model.pretrained} has {name}="
                f"{network[name]}, and this network has {value}. {remedy}"
            )


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    height, width = np.broadcast_to(size, 2).tolist()
    return height, width


def _view(height: int, width: int, shorter_side: int | None, resample: str) -> Json:
    """Without a `shorter_side`, the whole image is stretched."""
    for side in (height, width):
        checks.integer("size", side, at_least=1, at_most=8192)
    checks.choice("resample", resample, _FILTERS)
    view = {"height": height, "width": width, "resample": resample}
    if shorter_side is None:
        return view | {"resizing": "stretch"}
    checks.integer("shorter_side", shorter_side, at_least=max(height, width), at_most=8192)
    return view | {"resizing": "shorter_side", "center_crop": min(height, width) / shorter_side}
