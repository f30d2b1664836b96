"""Rewrites the package's sample of Fashion-MNIST from Debian's `dataset-fashion-mnist`.

    apt-get install dataset-fashion-mnist
    python scripts/embed_fashion_mnist.py

It keeps the first 600 training and 400 test images of each class, in their original order.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

TARGET = Path(__file__).resolve().parents[1] / "calib_jax/data/fashion_mnist/sample.npz"
SPLITS = {"train": ("train", 600), "test": ("t10k", 400)}


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist")
    source = parser.parse_args().source
    arrays = {}
    for split, (prefix, per_class) in SPLITS.items():
        images = read_idx(source / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
        labels = read_idx(source / f"{prefix}-labels-idx1-ubyte.gz", 8)
        rows = np.sort(np.concatenate([np.flatnonzero(labels == k)[:per_class] for k in range(10)]))
        arrays[f"{split}_images"] = images[rows]
        arrays[f"{split}_labels"] = labels[rows]
        arrays[f"{split}_ids"] = rows.astype(np.int32)
    np.savez_compressed(TARGET, allow_pickle=False, **arrays)
    print(f"{TARGET}: {TARGET.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
