"""Noise, drawn for each pixel and channel."""

import numpy as np
from numpy.random import Generator


def gaussian(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    return x + sigma * rng.standard_normal(x.shape, np.float32)


def shot(x: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    return rng.poisson(x * photons) / photons


def impulse(x: np.ndarray, rng: Generator, fraction: float) -> np.ndarray:
    draw = rng.random(x.shape, np.float32)
    return np.where(draw < fraction, draw < fraction / 2, x)
