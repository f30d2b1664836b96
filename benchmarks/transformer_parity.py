"""Compares our pretrained transformers with the `transformers` library's, from the files onwards.

python -m benchmarks.transformer_parity FOLDER_OF_IMAGES
"""

import argparse

import jax
import numpy as np
import torch
import transformers
from etils import epath
from PIL import Image

import calib_jax
from calib_jax.config.validation import freeze
from calib_jax.data import image_listing
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment import network_inputs
from calib_jax.models import Classifier, vit
from calib_jax.models.pretrained import with_pretrained_weights
from calib_jax.models.transformer import VisionTransformer


def our_outputs(name: str, files: list[str]) -> np.ndarray:
    """The ViT's logits, or DINOv2's features."""
    model = vit(1000, pretrained=name)
    assert isinstance(model, VisionTransformer)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 224, 224, 3)))
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), dict(shapes))
    view = network_inputs.view(freeze(calib_jax.get_config("custom/deterministic")), model, None)
    predictor = Predictor(
        Classifier(model),
        with_pretrained_weights(model, zeros),
        class_names=[],
        temperature=None,
        input_shape=(224, 224, 3),
        takes_pixels=True,
        preprocessing=Preprocessing(channels=3, **view or {}),
    )
    with jax.default_matmul_precision("highest"):
        return predictor.features(files) if model.is_dinov2 else predictor.logits(files)


@torch.no_grad()
def their_outputs(name: str, files: list[str]) -> np.ndarray:
    is_dinov2 = "dinov2" in name
    processor = (
        transformers.BitImageProcessorPil if is_dinov2 else transformers.ViTImageProcessorPil
    )
    images = [Image.open(file).convert("RGB") for file in files]
    inputs = processor.from_pretrained(name)(images, return_tensors="pt")
    if not is_dinov2:
        return transformers.ViTForImageClassification.from_pretrained(name)(**inputs).logits.numpy()
    tokens = transformers.Dinov2Model.from_pretrained(name)(**inputs).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=epath.Path)
    with image_listing.reporting() as passed_over:
        files = image_listing.image_files(parser.parse_args().folder, passed_over)
    for name in ("facebook/dinov2-small", "google/vit-base-patch16-224"):
        difference = abs(our_outputs(name, files) - their_outputs(name, files)).max()
        print(f"{name}: the outputs of {len(files)} images differ by at most {difference:.1e}")


if __name__ == "__main__":
    main()
