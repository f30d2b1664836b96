"""Sets our calibrators beside probmetrics', and our prediction sets beside MAPIE's.

It needs the `benchmark` extra. Each file is an `.npz` of `probs` or `logits`, with `labels`. Half
of its rows are fitted on, and the rest are scored. Times are medians of turns taken in one process.
"""

import argparse
import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mapie.classification import SplitConformalClassifier
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from tabulate import tabulate

from benchmarks.metrics_speed import seconds
from calib_jax import conformal, metrics
from calib_jax.calibrators.selection import FITS

_PEER_NAMES = {"temperature": "temp-scaling", "svs": "svs", "sms": "sms"}


class _Identity(ClassifierMixin, BaseEstimator):
    """Passes saved probabilities to MAPIE, which expects a model."""

    def fit(self, probs: np.ndarray, labels: Any = None) -> "_Identity":
        self.classes_, self.n_features_in_ = np.arange(probs.shape[1]), probs.shape[1]
        return self

    def predict_proba(self, probs: np.ndarray) -> np.ndarray:
        return probs

    def predict(self, probs: np.ndarray) -> np.ndarray:
        return probs.argmax(axis=1)


class _Halves:
    def __init__(self, path: Path):
        arrays = np.load(path)
        probs = arrays["probs"] if "probs" in arrays else special.softmax(arrays["logits"], axis=1)
        probs = probs.astype(float) / probs.sum(axis=1, keepdims=True, dtype=float)
        first, second = np.array_split(np.random.default_rng(0).permutation(len(probs)), 2)
        self.fit_probs, self.fit_labels = probs[first], arrays["labels"][first].astype(int)
        self.probs, self.labels = probs[second], arrays["labels"][second].astype(int)

    def our_probs(self, kind: str) -> np.ndarray:
        return FITS[kind](probs=self.fit_probs, labels=self.fit_labels).apply(probs=self.probs)

    def peer_probs(self, kind: str) -> np.ndarray:
        # Its optimiser decorates a helper with torch.jit.script, which recent PyTorch has removed.
        vars(torch.jit).setdefault("script", lambda function: function)
        from probmetrics.calibrators import get_calibrator

        peer = get_calibrator(_PEER_NAMES[kind])
        peer.fit(self.fit_probs, self.fit_labels)
        return peer.predict_proba(self.probs)

    def our_sets(self, score: str) -> np.ndarray:
        return conformal.fit(self.fit_probs, self.fit_labels, score=score).sets(self.probs)

    def peer_sets(self, score: str) -> np.ndarray:
        model = _Identity().fit(self.fit_probs)
        peer = SplitConformalClassifier(model, 0.9, score, prefit=True, random_state=0)
        peer.conformalize(self.fit_probs, self.fit_labels)
        options = {} if score == "lac" else {"include_last_label": "randomized"}
        return peer.predict_set(self.probs, conformity_score_params=options)[1][..., 0]

    def describe(self, result: np.ndarray) -> str:
        if result.dtype != bool:
            return f"NLL {metrics.nll(result, self.labels):.4f}"
        scores = metrics.set_metrics(result, self.labels)
        return f"{scores.coverage:.1%} at size {scores.size:.2f}"


def rows_of(path: Path) -> list[list[str]]:
    data, rows = _Halves(path), []
    contests: list[Any] = [(kind, data.our_probs, data.peer_probs) for kind in _PEER_NAMES]
    contests += [(score, data.our_sets, data.peer_sets) for score in conformal.SCORES]
    for name, *functions in contests:
        calls = [functools.partial(function, name) for function in functions]
        ours, peers = seconds(*calls, rounds=3)
        results = [data.describe(call()) for call in calls]
        size = f"{2 * len(data.probs):,} x {data.probs.shape[1]}"
        rows.append(
            [size, name, *results, f"{ours:.3f} s", f"{peers:.3f} s", f"{peers / ours:.1f}"]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="Each must have over two classes.")
    warnings.simplefilter("ignore")
    rows = [row for path in parser.parse_args().files for row in rows_of(path)]
    header = ["Size", "", "Ours", "Peer", "Our time", "Peer's time", "Speed-up"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
