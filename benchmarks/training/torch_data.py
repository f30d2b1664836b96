"""Batches of (images, labels, buckets) for PyTorch: from a DataLoader, or made on the device."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from benchmarks.training import pillow
from benchmarks.training.workload import (
    NUM_BUCKETS,
    NUM_DEPTHS,
    NUM_WEIGHTS,
    PADDING,
    SEVERITY,
    SIDE,
    Workload,
)
from calib_jax._jax.platforms import num_cores

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Batches = Iterator[list[torch.Tensor]]


class _Images(Dataset):
    """The training split, cropped and flipped, or the validation split once for each bucket."""

    def __init__(self, work: Workload, split: str, augmix: bool):
        self.pixels, self.labels = work.split(split)
        self.is_training, self.augmix = split == "train", augmix

    def __len__(self) -> int:
        return len(self.labels) * (1 if self.is_training else NUM_BUCKETS)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int]:
        bucket, row = divmod(index, len(self.labels))
        pixels = self.pixels[row]
        if self.is_training:
            padded = np.zeros((SIDE + 2 * PADDING, SIDE + 2 * PADDING, 3), np.uint8)
            padded[PADDING:-PADDING, PADDING:-PADDING] = pixels
            top, left = (random.randint(0, 2 * PADDING) for _ in range(2))
            pixels = padded[top : top + SIDE, left : left + SIDE][:, :: random.choice((1, -1))]
            bucket = random.randrange(NUM_BUCKETS)
        image = pillow.augmix(pixels, bucket) if self.augmix else pixels / np.float32(255)
        return torch.from_numpy(image).permute(2, 0, 1), int(self.labels[row]), bucket


class Loaded:
    def __init__(self, work: Workload, split: str, augmix: bool):
        # On a CPU, workers would take cores from the network.
        workers = min(num_cores(), 12) if DEVICE.type == "cuda" else 0
        self._loader = DataLoader(
            _Images(work, split, augmix),
            work.batch_size,
            shuffle=split == "train",
            drop_last=split == "train",
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=workers > 0,
        )

    def __iter__(self) -> Batches:
        return ([x.to(DEVICE, non_blocking=True) for x in batch] for batch in self._loader)


class OnDevice:
    """Augments a whole split at once, so that each operation is a few large kernels."""

    def __init__(self, work: Workload, split: str, augmix: bool):
        self._pixels, self._labels = (torch.from_numpy(x).to(DEVICE) for x in work.split(split))
        self._is_training, self._augmix, self._size = split == "train", augmix, work.batch_size

    def __iter__(self) -> Batches:
        pixels, labels = self._pixels, self._labels
        if self._is_training:
            rows = torch.randperm(len(labels), device=DEVICE)[: -(len(labels) % self._size) or None]
            labels = labels[rows]
            buckets = torch.randint_like(labels, NUM_BUCKETS)
            yield from self._batches(_crop_and_flip(pixels, rows), labels, buckets)
        else:
            for bucket in range(NUM_BUCKETS):
                yield from self._batches(pixels, labels, torch.full_like(labels, bucket))

    def _batches(self, pixels: torch.Tensor, labels: torch.Tensor, buckets: torch.Tensor) -> Any:
        images = pixels.permute(0, 3, 1, 2).float()  # channels last in memory
        images = (_augmix(images, buckets) if self._augmix else images) / 255
        return zip(*(x.split(self._size) for x in (images, labels, buckets)), strict=True)


def _crop_and_flip(pixels: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    padded = functional.pad(pixels, (0, 0, *[PADDING] * 4))
    corners = torch.randint(2 * PADDING + 1, (2, len(rows), 1), device=DEVICE)
    y, x = corners + torch.arange(SIDE, device=DEVICE)
    x = torch.where(torch.rand(len(rows), 1, device=DEVICE) < 0.5, x, x.flip(1))
    return padded[rows[:, None, None], y[:, :, None], x[:, None, :]]


def _augmix(images: torch.Tensor, buckets: torch.Tensor) -> torch.Tensor:
    changed = images.clone()
    for depth in range(NUM_DEPTHS):
        operations = torch.where(buckets >= depth * NUM_WEIGHTS, torch.randint_like(buckets, 9), -1)
        for operation in range(9):
            if len(rows := torch.nonzero(operations == operation)[:, 0]):
                levels = torch.empty(len(rows), 1, 1, 1, device=DEVICE).uniform_(0.1, SEVERITY)
                changed[rows] = _operate(changed[rows], operation, levels)
    weights = (buckets % NUM_WEIGHTS + torch.rand(len(buckets), device=DEVICE)) / NUM_WEIGHTS
    return changed.lerp_(images, weights[:, None, None, None])


def _operate(x: torch.Tensor, operation: int, levels: torch.Tensor) -> torch.Tensor:
    if operation == 0:
        low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
        return torch.where(high > low, ((x - low) * 255 / (high - low)).floor(), x)
    if operation == 1:
        values = x.flatten(2).long()
        counts = x.new_zeros(*x.shape[:2], 256).scatter_add_(2, values, x.new_ones(values.shape))
        step = (SIDE**2 - counts.gather(2, values.amax(2, keepdim=True))) // 255
        table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
        return torch.where(step[..., None] > 0, table.gather(2, values).view(x.shape), x)
    if operation == 2:
        return x - x % 2 ** (4 + (0.4 * levels).floor())
    if operation == 3:
        return torch.where(x < 256 - (25.6 * levels).floor(), x, 255 - x)
    levels = levels.flatten() * (2 * torch.randint(2, (len(x),), device=DEVICE) - 1)
    affine = torch.eye(2, 3, device=DEVICE).repeat(len(x), 1, 1)
    axis = 1 - operation % 2
    if operation == 4:
        angle = (3 * levels).trunc().deg2rad()
        rotation = [angle.cos(), -angle.sin(), angle.sin(), angle.cos()]
        affine[:, :, :2] = torch.stack(rotation, 1).view(-1, 2, 2)
    elif operation < 7:
        affine[:, axis, 1 - axis] = affine[:, axis, 2] = 0.03 * levels
    else:
        affine[:, axis, 2] = (levels * SIDE / 30).trunc() * 2 / SIDE
    grid = functional.affine_grid(affine, list(x.shape), align_corners=False)
    return functional.grid_sample(x, grid, align_corners=False).floor()
