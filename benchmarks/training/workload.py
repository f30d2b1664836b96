"""What every contender of one comparison is given."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

NUM_CLASSES, SIDE, PADDING = 100, 32, 4
NUM_DEPTHS, NUM_WEIGHTS, SEVERITY = 3, 5, 3.0
NUM_BUCKETS = NUM_DEPTHS * NUM_WEIGHTS
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 0.01, 0.9, 5e-4

Epoch = Callable[[], Any]  # returns once its results are ready


@dataclasses.dataclass(frozen=True)
class Workload:
    platform: str  # JAX's: cpu or gpu
    model: str
    dtype: str
    batch_size: int
    train_size: int
    validation_size: int = 0

    @property
    def num_steps(self) -> int:
        return self.train_size // self.batch_size

    def split(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Random pixels and labels: no contender's speed depends on their values."""
        size = getattr(self, f"{name}_size")
        rng = np.random.default_rng(size)
        pixels = rng.integers(256, size=(size, SIDE, SIDE, 3), dtype=np.uint8)
        return pixels, np.arange(size) % NUM_CLASSES
