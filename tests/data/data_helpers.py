"""Shortcuts for the tests of splits and of decoding."""

from calib_jax.data import decoding, intensities
from calib_jax.data.splits import split_rows


def split_dataset(dataset, **keys):
    """The examples of each split, without keeping duplicate images together."""
    splits = split_rows(dataset, {}, **keys)
    return {name: dataset.parts[part].take(rows) for name, (part, rows) in splits.items()}


def decode(content, name):
    """8-bit pixels, as a viewer would show them."""
    return intensities.to_8_bits(decoding.read_pixels(content, name), None)
