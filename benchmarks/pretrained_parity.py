"""Compares our pretrained ResNets' logits with a PyTorch forward pass over the same file.

python benchmarks/pretrained_parity.py FOLDER_OF_IMAGES
"""

import argparse
import itertools

import huggingface_hub
import jax
import numpy as np
import torch
from etils import epath
from safetensors.torch import load_file
from torch.nn import functional

from calib_jax import models
from calib_jax.data import image_listing
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.stored import StoredImages
from calib_jax.models.forward_pass import predict
from calib_jax.models.pretrained import with_pretrained_weights
from calib_jax.models.resnet import ResNet


def torch_logits(weights: dict[str, torch.Tensor], images: np.ndarray) -> np.ndarray:
    """A ResNet v1.5 whose layout is read from the weights' names."""

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, bias = (weights[f"{norm}.{name}"] for name in names)
        return functional.batch_norm(x, mean, variance, scale, bias)

    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    x = ((torch.from_numpy(images) - mean) / std).permute(0, 3, 1, 2)
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for group, index in itertools.product(range(1, 5), range(36)):
        block = f"layer{group}.{index}"
        if f"{block}.conv1.weight" not in weights:
            continue
        depth, stride = 2 + (f"{block}.conv3.weight" in weights), 1 + (group > 1 and index == 0)
        y = x
        for k in range(1, depth + 1):
            y = layer(y, f"{block}.conv{k}", f"{block}.bn{k}", stride if k == depth - 1 else 1)
            y = y.relu() if k < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=epath.Path)
    with image_listing.reporting() as passed_over:
        files = StoredImages.in_files(
            image_listing.image_files(parser.parse_args().folder, passed_over)
        )
    view = Preprocessing(height=224, width=224, channels=3, center_crop=224 / 256)
    images = np.asarray(files.replace(preprocessing=view)) / np.float32(255)
    for factory in (models.resnet18, models.resnet50):
        model = factory(1000, pretrained=True)
        assert isinstance(model, ResNet) and model.pretrained
        fresh = jax.eval_shape(model.init, jax.random.key(0), images[:1])
        with jax.default_matmul_precision("highest"):
            ours = predict(
                model, with_pretrained_weights(model, dict(fresh)), jax.numpy.asarray(images)
            )
        file = huggingface_hub.hf_hub_download(model.pretrained, "model.safetensors")
        difference = np.abs(ours - torch_logits(load_file(file), images)).max()
        print(
            f"{model.pretrained}: logits of {len(images)} images differ by at most {difference:.1e}"
        )


if __name__ == "__main__":
    main()
