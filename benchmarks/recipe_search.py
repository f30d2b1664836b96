"""Compares candidates for the `recommended` family on CIFAR-100's validation split.

    python -m benchmarks.recipe_search --data_dir=DATA --output_dir=DIR

Regularisers gain only once a network can fit its training set. So a candidate trains for 40
epochs, and saves time with half of the images and a narrower network. It has no test split.
Finished runs are kept.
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
from calib_jax.experiment import families
from calib_jax.experiment.configuration import override

_AUGMIX = families.augmix(smoothing=0)["standard"]
_CUTMIX = families.mixup()["cutmix"]
_AUTOLABEL = calib_jax.get_config("cifar100/autolabel:augmix,small").method.to_dict()


def _combined(first: Any, second: Any) -> dict[str, Any]:
    return {"method": {"name": "combine", "first": first, "second": second}}


CANDIDATES: dict[str, dict[str, Any]] = {
    "AugMix": {},
    "AugMix + CutMix": _combined(_AUGMIX, _CUTMIX),
    "AugMix + MIT-A, halves": _combined(_AUGMIX, families.mit()["a"] | {"pairing": "halves"}),
    "AugMix + AutoLabel, one bucket": {"method": _AUTOLABEL | {"update": "one_bucket"}},
}
_SHARED = {
    "method": _AUGMIX,
    "num_epochs": 40,
    "model.width": 48,
    "model.max_pool": True,
    "data.train_size": 22500,
    "data.test_size": 0,
    "evaluation.custom": "benchmarks.recipe_search:corrupted_validation",
}
_COLUMNS = {
    "Accuracy": ("validation/accuracy", 100),
    "NLL": ("validation/calibrated_negative_log_likelihood", 1),
    "ECE": ("validation/calibrated_ece", 100),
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
        config = override(calib_jax.get_config("cifar100/recommended:small"), texts)
        folder = flags.output_dir / name.replace(", ", "_").replace(" ", "_").lower()
        results = calib_jax.train(config, folder, data_dir=flags.data_dir)
        scores = [scale * results[key] for key, scale in _COLUMNS.values()]
        rows.append([name, config["num_epochs"], *scores])
    print(tabulate(rows, ["Candidate", "Epochs", *_COLUMNS], "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
