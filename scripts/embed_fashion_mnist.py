"""Rewrites the package's sample of Fashion-MNIST from Debian's `dataset-fashion-mnist`.

    apt-get install dataset-fashion-mnist
    python scripts/embed_fashion_mnist.py

It keeps the first 600 training and 400 test images of each class, in their original order.
"""

import argparse
from pathlib import Path

import numpy as np
from etils import epath

from calib_jax.data.readers.fashion_mnist import read_part

TARGET = Path(__file__).resolve().parents[1] / "calib_jax/data/fashion_mnist/sample.npz"
SPLITS = {"train": ("train", 600), "test": ("t10k", 400)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist")
    source = parser.parse_args().source
    arrays = {}
    for split, (prefix, per_class) in SPLITS.items():
        part = read_part(epath.Path(source), prefix)
        images, labels = part.inputs, part.labels.astype(np.uint8)
        rows = np.sort(np.concatenate([np.flatnonzero(labels == k)[:per_class] for k in range(10)]))
        arrays[f"{split}_images"] = images[rows]
        arrays[f"{split}_labels"] = labels[rows]
        arrays[f"{split}_ids"] = rows.astype(np.int32)
    np.savez_compressed(TARGET, allow_pickle=False, **arrays)
    print(f"{TARGET}: {TARGET.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
