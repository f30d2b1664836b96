"""Scores a PyTorch network through a function and through ONNX, and checks Laplace.

It trains a ResNet-18 with a 3 x 3 stem and its own normalisation for a few steps on CIFAR-10, and
compares the logits that `calib_jax.score` saves with PyTorch's. Then it gives the same features to
our Laplace and to laplace-torch. It needs torch, torchvision, onnxscript and laplace-torch.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from laplace import Laplace
from scipy import special
from tabulate import tabulate

import calib_jax
from calib_jax import corruptions
from calib_jax.data import Dataset, Examples
from calib_jax.posthoc import last_layer_laplace

_CORRUPTION = "gaussian_noise"


class Normalized(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = torchvision.models.resnet18(num_classes=10)
        self.net.conv1 = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False)
        self.net.maxpool, self.net.fc = torch.nn.Identity(), torch.nn.Linear(512, 10, bias=False)

    def forward(self, images: Any) -> Any:
        return self.net((images - 0.5) / 0.5)


def as_tensor(pixels: Any) -> Any:
    return torch.from_numpy(np.asarray(pixels, np.float32) / 255).permute(0, 3, 1, 2)


def trained(train: Examples, num_steps: int, batch_size: int = 16) -> Normalized:
    torch.manual_seed(0)
    model = Normalized()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for start in range(0, num_steps * batch_size, batch_size):
        batch = train.take(slice(start, start + batch_size))
        labels = torch.from_numpy(batch.labels).long()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(as_tensor(batch.inputs)), labels).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def scoring_rows(model: Normalized, data_dir: str, size: int, folder: Path) -> list[list[Any]]:
    def function(images: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()

    torch.onnx.export(model, (torch.zeros(1, 3, 32, 32),), folder / "net.onnx", verbose=False)
    config = calib_jax.get_config("cifar10/deterministic")
    config.data.update(train_size=100, validation_size=size, test_size=size)
    config.evaluation.update(corruptions="generated", corruption_types=[_CORRUPTION])
    config.evaluation.update(ood=["cifar100"], ood_size=size, save_logits=True)
    own, other = (calib_jax.data.read_dataset(x, data_dir).test for x in ("cifar10", "cifar100"))
    rows, expected = [], {}
    for name, source in {"function": function, "onnx": folder / "net.onnx"}.items():
        calib_jax.score(source, folder / name, config, data_dir=data_dir)
        for subset in ("validation", "test", f"generated/{_CORRUPTION}_3", "ood/cifar100"):
            saved = np.load(folder / name / f"predictions/{subset}.npz")
            if subset not in expected:
                part: Any = other if subset.startswith("ood") else own
                pixels = part.inputs[np.searchsorted(part.ids, saved["ids"])]
                if subset.startswith("generated"):
                    pixels = corruptions.corrupt(pixels, _CORRUPTION, 3, seed=0)
                expected[subset] = model(as_tensor(pixels)).numpy()
            largest = abs(expected[subset]).max()
            rows.append([name, subset, largest, abs(saved["logits"] - expected[subset]).max()])
    return rows


def laplace_rows(model: Normalized, dataset: Dataset, size: int) -> list[list[Any]]:
    """In float64, on a head without a bias, since laplace-torch gives a bias a block of its own."""
    head, model.net.fc = model.net.fc.double().requires_grad_(), torch.nn.Identity()
    assert dataset.test is not None
    train, test = dataset.train.take(slice(4 * size)), dataset.test.take(slice(size))
    seen, new = (model(as_tensor(x.inputs)).double() for x in (train, test))
    seen_logits, new_logits = (head(x).detach().numpy() for x in (seen, new))
    factors = last_layer_laplace.kronecker_factors([(seen.numpy(), seen_logits)])
    pairs = torch.utils.data.TensorDataset(seen, torch.from_numpy(train.labels).long())
    peer = Laplace(
        torch.nn.Sequential(torch.nn.Identity(), head), "classification", "last_layer", "kron"
    )
    peer.fit(torch.utils.data.DataLoader(pairs, batch_size=len(pairs)))
    rows = []
    for precision in (0.01, 1.0, 100.0):
        peer.prior_precision = precision
        theirs = peer(new, link_approx="probit").detach().numpy()
        logits = last_layer_laplace.probit_logits(factors, precision, new.numpy(), new_logits)
        ours, plain = (special.softmax(x, axis=1) for x in (logits, new_logits))
        rows.append([precision, abs(ours - plain).max(), abs(ours - theirs).max()])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", help="The folder with CIFAR-10 and CIFAR-100.")
    parser.add_argument("--size", type=int, default=50, help="The images in each scored set.")
    parser.add_argument("--num_steps", type=int, default=20)
    flags = parser.parse_args()
    dataset = calib_jax.data.read_dataset("cifar10", flags.data_dir)
    model = trained(dataset.train, flags.num_steps)
    with tempfile.TemporaryDirectory() as folder:
        rows = scoring_rows(model, flags.data_dir, flags.size, Path(folder))
    print(tabulate(rows, ["Source", "Images", "Largest logit", "Largest difference"]), flush=True)
    header = ["Prior precision", "Largest change in a probability", "Difference from laplace-torch"]
    print(tabulate(laplace_rows(model, dataset, flags.size), header))


if __name__ == "__main__":
    main()
