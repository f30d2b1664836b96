"""ERM, AutoLabel over AugMix, and MIT-A in PyTorch: as they are usually written, and tuned."""

import functools
import random
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.training import torch_networks, workload
from benchmarks.training.torch_data import DEVICE, Loaded, OnDevice
from benchmarks.training.workload import NUM_BUCKETS, NUM_CLASSES, Epoch, Workload
from calib_jax.cli import process

_NUM_BINS, _STEP_SIZE, _MARGIN = 15, 0.02, 0.5


def train(work: Workload, method: str, tuned: bool = False) -> Epoch:
    """Tuned: data on the device and channels-last; on a GPU also compiled, with CUDA graphs."""
    on_gpu = DEVICE.type == "cuda"
    if on_gpu != (work.platform == "gpu"):
        raise RuntimeError(
            f"JAX runs on {work.platform} and PyTorch on {DEVICE}. Install both for one."
        )
    if tuned:
        process.tune_allocator()
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if tuned else torch.contiguous_format
    network = getattr(torch_networks, work.model)().to(DEVICE, memory_format=layout)
    optimizer = torch.optim.SGD(
        network.parameters(),
        workload.LEARNING_RATE,
        workload.MOMENTUM,
        weight_decay=workload.WEIGHT_DECAY,
        nesterov=True,
        fused=tuned or None,
    )
    precision = torch.autocast(DEVICE.type, torch.bfloat16, enabled=work.dtype == "bfloat16")
    speed_up = functools.partial(
        torch.compile, mode="reduce-overhead", disable=not (tuned and on_gpu)
    )
    mit_loss, predict = speed_up(_mit_loss), speed_up(network)
    source: Any = OnDevice if tuned else Loaded
    batches = source(work, "train", augmix=method == "autolabel")
    probes = source(work, "validation", augmix=True) if method == "autolabel" else None
    table = torch.ones(NUM_BUCKETS, device=DEVICE)

    def epoch() -> float:
        network.train()
        drawn = [[_lambdas() for _ in network] for _ in range(work.num_steps)]
        all_lambdas = torch.tensor(drawn, device=DEVICE)  # one copy, since each would wait
        for (images, labels, buckets), lambdas in zip(batches, all_lambdas, strict=True):
            torch.compiler.cudagraph_mark_step_begin()
            with precision:
                if method == "mit":
                    loss = mit_loss(network, images, labels, lambdas)
                else:
                    targets = _soft_labels(table[buckets], labels) if probes else labels
                    loss = functional.cross_entropy(predict(images), targets)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()  # now, because the next graph reuses the gradients' memory
        last_loss = loss.item()
        if probes:
            network.eval()
            with torch.no_grad(), precision:
                table.copy_(_updated(table, predict, probes))
        return last_loss

    return epoch


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else None


def _lambdas() -> tuple[float, float]:
    while True:
        lam1, lam2 = random.uniform(0.5, 1), random.uniform(0, 0.5)
        if lam1 - lam2 >= _MARGIN:
            return lam1, lam2


def _mit_loss(
    stages: nn.Sequential, images: torch.Tensor, labels: torch.Tensor, lambdas: torch.Tensor
) -> torch.Tensor:
    """The appendix's listing, around each stage."""
    partners = torch.randperm(len(labels), device=DEVICE)
    a, b = images, images[partners]
    for index, stage in enumerate(stages):
        lam1, lam2 = lambdas[index]
        out1, out2 = stage(lam1 * a + (1 - lam1) * b), stage(lam2 * a + (1 - lam2) * b)
        to_a, to_b = (1 - lam1) / (1 - lam2), lam2 / lam1
        a = (out1 - to_a * out2) / (lam1 - lam2 * to_a)
        b = (out2 - to_b * out1) / (1 - lam2 - (1 - lam1) * to_b)
    return (functional.cross_entropy(a, labels) + functional.cross_entropy(b, labels[partners])) / 2


def _soft_labels(confidence: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    rest = ((1 - confidence) / (NUM_CLASSES - 1))[:, None].repeat(1, NUM_CLASSES)
    return rest.scatter_(1, labels[:, None], confidence[:, None])


def _updated(table: torch.Tensor, predict: Any, probes: Iterable[Any]) -> torch.Tensor:
    sums = torch.zeros(NUM_BUCKETS * _NUM_BINS, 3, device=DEVICE)
    for images, labels, buckets in probes:
        torch.compiler.cudagraph_mark_step_begin()
        confidence, guess = predict(images).float().softmax(1).max(1)
        bins = ((confidence * _NUM_BINS).ceil().long() - 1).clamp(0, _NUM_BINS - 1)
        values = torch.stack([torch.ones_like(confidence), guess == labels, confidence], 1)
        sums.index_add_(0, buckets * _NUM_BINS + bins, values)
    count, correct, confidence = sums.view(NUM_BUCKETS, _NUM_BINS, 3).unbind(2)
    ece = (confidence - correct).abs().sum(1) / count.sum(1)
    moved = table - _STEP_SIZE * ece * (confidence - correct).sum(1).sign()
    return moved.maximum(correct.sum(1) / count.sum(1)).clamp(max=1)
