"""Training with fixed labels, on clean or augmented data."""

from calib_jax import augmentations
from calib_jax.types import Augmentation, Method


def erm() -> Method:
    """Cross-entropy on the data as it comes."""
    return Method()


def augmented(augmentation: Augmentation) -> Method:
    """Cross-entropy on augmented data, with the targets that the augmentation leaves."""
    return Method(prepare=augmentation.apply)


def mixup(*, concentration: float = 1.0) -> Method:
    """Standard mixup, with one lambda a batch."""
    return augmented(augmentations.mixup(concentration=concentration))
