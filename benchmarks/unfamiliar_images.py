"""Measures the flag for unfamiliar images, checks its scores against a peer, and weighs its fit.

python -m benchmarks.unfamiliar_images flags DATA --config=custom/deterministic:probe
python -m benchmarks.unfamiliar_images peers
python -m benchmarks.unfamiliar_images memory
"""

import argparse
import csv
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import calib_jax
from calib_jax import unfamiliar

_NUM_CLASSES = 5  # the familiar ones
Rows = list[tuple[Path, str]]  # images and their classes


def tiny_imagenet(folder: Path) -> tuple[Rows, Rows]:
    """The first classes' training images, and the `val` images of those and of as many others."""
    classes = sorted(x.name for x in (folder / "train").iterdir())[: 2 * _NUM_CLASSES]
    known = classes[:_NUM_CLASSES]
    training = [(x, name) for name in known for x in sorted(folder.glob(f"train/{name}/images/*"))]
    annotations = map(str.split, (folder / "val/val_annotations.txt").read_text().splitlines())
    return training, [(folder / "val/images" / x[0], x[1]) for x in annotations if x[1] in classes]


def cifar100(data_dir: Path, scratch: Path) -> tuple[Rows, Rows]:
    """80 training and 20 test images of each of the first classes, and 2 of each of the rest."""
    data = calib_jax.data.read_dataset("cifar100", data_dir)

    def saved(split: str, counts: list[int]) -> Rows:
        examples, rows = getattr(data, split), Rows()
        for label, count in enumerate(counts):
            for index in np.flatnonzero(examples.labels == label)[:count]:
                rows.append((scratch / f"{split}_{index}.png", f"class {label}"))
                Image.fromarray(examples.inputs[index]).save(rows[-1][0])
        return rows

    fresh = saved("test", [20] * _NUM_CLASSES + [2] * (100 - _NUM_CLASSES))
    return saved("train", [80] * _NUM_CLASSES), fresh


def flags(folder: Path, config_name: str) -> None:
    """`folder` is Tiny-ImageNet's, or else holds CIFAR-100."""
    with tempfile.TemporaryDirectory() as scratch:
        is_tiny = (folder / "val").is_dir()
        training, fresh = tiny_imagenet(folder) if is_tiny else cifar100(folder, Path(scratch))
        with (manifest := Path(scratch, "manifest.csv")).open("w") as file:
            csv.writer(file).writerows([("path", "label"), *training])
        config = calib_jax.get_config(config_name)
        # With these sizes n, (n + 1) * 0.05 is whole.
        config.data.validation_size, config.data.test_size = 59 if is_tiny else 79, 0
        calib_jax.train(config, run := Path(scratch, "run"), data_dir=manifest)
        predictor = calib_jax.load(run)
        for title, is_known in ("Familiar", True), ("Other", False):
            rows = [row for row in fresh if (row[1] in predictor.class_names) == is_known]
            paths, labels = zip(*rows, strict=True)
            columns = predictor.classify(paths)
            accuracy = np.mean(columns["pred_label"] == np.array(labels))
            print(
                f"{title} classes: {columns['unfamiliar'].sum()} of {len(paths)} flagged, "
                f"accuracy {accuracy:.1%}"
            )


def peers() -> None:
    """On Fashion-MNIST's pixels at half the size, with a linear model of five classes."""
    import torch
    from pytorch_ood import detector as peer
    from scipy import stats
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score

    from calib_jax.evaluation.ood_detection import ood_scores

    data = calib_jax.data.read_dataset("quickstart")
    assert data.test
    training, new = (
        np.reshape(x.inputs, (-1, 14, 2, 14, 2)).mean(axis=(2, 4)).reshape(-1, 196) / 255
        for x in (data.train, data.test)
    )
    is_known = data.train.labels < _NUM_CLASSES
    training, labels = training[is_known], data.train.labels[is_known].astype(int)
    logits = LogisticRegression(max_iter=1000).fit(training, labels).decision_function(new)
    unit, new_unit = (
        torch.nn.functional.normalize(torch.tensor(x)).float() for x in (training, new)
    )
    pairs = {
        "mahalanobis": (
            unfamiliar.fit(training, labels).scores(new),
            peer.Mahalanobis(None)
            .fit_features(unit, torch.tensor(labels))
            .predict_features(new_unit),
        ),
        "max_logit": (ood_scores(logits)["max_logit"], peer.MaxLogit.score(torch.tensor(logits))),
    }
    for k in (1, 50):
        theirs = peer.KNN(None, k=k).fit_features(unit, torch.tensor(labels))
        ours = unfamiliar.knn_scores(new, [training], k=k)
        pairs[f"knn, k = {k}"] = ours, theirs.predict_features(new_unit)
    is_other = data.test.labels >= _NUM_CLASSES
    for name, (ours, theirs) in pairs.items():
        aurocs = [roc_auc_score(is_other, x) for x in (ours, theirs)]
        correlation = stats.spearmanr(ours, theirs).statistic
        print(
            f"{name}: rank correlation {correlation:.5f}, AUROC {aurocs[0]:.4f} and {aurocs[1]:.4f}"
        )


def memory(num_rows: int) -> None:
    """Fits at 1,000 classes and 2,048 features."""
    rng, size, started = np.random.default_rng(0), 4096, time.perf_counter()
    chunks = (
        (rng.random((size, 2048), np.float32), rng.integers(1000, size=size))
        for _ in range(num_rows // size)
    )
    unfamiliar.fit_in_chunks(chunks)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{num_rows:,} rows, whose features take {num_rows * 2048 * 4 / 1e9:.2f} GB: a peak of "
        f"{peak / 1e9:.2f} GB, in {time.perf_counter() - started:.0f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["flags", "peers", "memory"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--config", default="custom/deterministic:probe")
    parser.add_argument("--num_rows", type=int, default=2**17)
    options = parser.parse_args()
    if options.part == "flags":
        flags(options.folder.resolve(), options.config)
    elif options.part == "peers":
        peers()
    else:
        memory(options.num_rows)
