"""AugMix as it is usually done: on the host, an image at a time."""

import concurrent.futures
import functools
import random

import numpy as np
from PIL import Image, ImageOps

from benchmarks.training.workload import (
    NUM_BUCKETS,
    NUM_WEIGHTS,
    SEVERITY,
    SIDE,
    Epoch,
    Workload,
)
from calib_jax._jax.platforms import num_cores


def augmix(pixels: np.ndarray, bucket: int) -> np.ndarray:
    """One chain at the bucket's depth, mixed with the image, as floats in [0, 1]."""
    extra_depth, weight_bucket = divmod(bucket, NUM_WEIGHTS)
    image = Image.fromarray(pixels)
    for _ in range(extra_depth + 1):
        image = _operate(image, random.randrange(9), random.uniform(0.1, SEVERITY))
    weight = (weight_bucket + random.random()) / NUM_WEIGHTS
    return pixels * np.float32(weight / 255) + np.asarray(image) * np.float32((1 - weight) / 255)


def augmix_alone(work: Workload) -> Epoch:
    """A process on each core. Their results aren't sent back, which favours them."""
    pool = concurrent.futures.ProcessPoolExecutor(num_cores())
    return lambda: list(pool.map(_augment_share, [work] * num_cores()))


@functools.cache
def _share(work: Workload) -> np.ndarray:
    return work.split("train")[0][: work.train_size // num_cores()]


def _augment_share(work: Workload) -> None:
    for pixels in _share(work):
        augmix(pixels, random.randrange(NUM_BUCKETS))


def _operate(image: Image.Image, operation: int, level: float) -> Image.Image:
    if operation == 0:
        return ImageOps.autocontrast(image)
    if operation == 1:
        return ImageOps.equalize(image)
    if operation == 2:
        return ImageOps.posterize(image, 4 - int(0.4 * level))
    if operation == 3:
        return ImageOps.solarize(image, 256 - int(25.6 * level))
    level *= random.choice((-1, 1))
    if operation == 4:
        return image.rotate(int(3 * level), Image.Resampling.BILINEAR)
    affine = [1.0, 0, 0, 0, 1, 0]
    affine[(1, 3, 2, 5)[operation - 5]] = 0.03 * level if operation < 7 else int(level * SIDE / 30)
    return image.transform(image.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
