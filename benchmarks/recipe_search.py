"""Compares candidates for the `recommended` family on CIFAR-100's validation split.

    python -m benchmarks.recipe_search --data_dir=DATA --output_dir=DIR

Each gets about 40% of the final budget, and has no test split. Finished runs are kept.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import calib_jax
from calib_jax import corruptions
from calib_jax.cli import process
from calib_jax.experiment.configuration import override

_MUON = {"optimizer.name": "muon", "optimizer.learning_rate": 0.01, "optimizer.weight_decay": 0.05}
_COMPACT = {"model.name": "compact", "num_epochs": 6}
_NARROW = _COMPACT | _MUON | {"optimizer.learning_rate": 0.02, "model.width": 48, "num_epochs": 8}
_REGMIXUP = {
    "method.name": "combine",
    "method.augmentation": {"name": "augmented", "augmentation": "augmix"},
    "method.loss": {"name": "regmixup"},
}
# Changes to AugMix with a crop and a flip. A step of twice the cost gets half the epochs.
CANDIDATES: dict[str, dict[str, Any]] = {
    "small, Muon": {**_MUON, "num_epochs": 12},
    "compact, SGD": {**_COMPACT, "optimizer.learning_rate": 0.2},
    "compact, Muon": _COMPACT | _MUON,
    "compact, Muon at 0.02": {**_COMPACT, **_MUON, "optimizer.learning_rate": 0.02},
    "The same at width 48": _NARROW,
    "with SWA": {**_NARROW, "averaging.name": "swa"},
    "with TrivialAugment": {**_NARROW, "method.augmentation.name": "trivialaugment"},
    "with SAM": {**_NARROW, "sam_rho": 0.05, "num_epochs": 4},
    "with RegMixup": {**_NARROW, **_REGMIXUP, "num_epochs": 4},
}
_SHARED = {
    "data.crop_padding": 2,
    "data.flip": True,
    "data.test_size": 0,
    "evaluation.custom": "benchmarks.recipe_search:corrupted_validation",
}
_COLUMNS = {
    "Accuracy": ("validation/accuracy", 100),
    "NLL": ("validation/calibrated_negative_log_likelihood", 1),
    "cAcc": ("corrupted_validation/accuracy", 100),
    "cNLL": ("corrupted_validation/calibrated_negative_log_likelihood", 1),
}


def corrupted_validation() -> calib_jax.Evaluation:
    """Scores the validation split with its images dealt among the 70 corrupted sets."""

    def run(trained: Any) -> dict[str, float]:
        examples = trained.examples("validation")
        sets, inputs = list(itertools.product(corruptions.TYPES, range(1, 6))), examples.inputs
        for index, (name, severity) in enumerate(sets):
            rows = np.s_[index :: len(sets)]
            inputs[rows] = corruptions.corrupt(inputs[rows], name, severity)
        return trained.score(trained.logits(inputs), examples.labels)

    return calib_jax.Evaluation(name="corrupted_validation", run=run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--output_dir", required=True, type=Path)
    parser.add_argument("--only", type=int, nargs="*", help="Run only these, counted from 0.")
    flags, rows = parser.parse_args(), []
    process.set_up()
    for index, (name, keys) in enumerate(CANDIDATES.items()):
        if flags.only and index not in flags.only:
            continue
        texts = {key: str(value) for key, value in (_SHARED | keys).items()}
        config = override(calib_jax.get_config("cifar100/augmix:small"), texts)
        folder = flags.output_dir / name.replace(", ", "_").replace(" ", "_").lower()
        results = calib_jax.train(config, folder, data_dir=flags.data_dir)
        scores = [scale * results[key] for key, scale in _COLUMNS.values()]
        rows.append([name, config["num_epochs"], *scores])
    print(tabulate(rows, ["Candidate", "Epochs", *_COLUMNS], "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
