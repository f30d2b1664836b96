"""Compares the two kinds of `data.balance` with ERM, on long-tailed CIFAR-10 with `small`.

Finished runs are kept, so running it again goes on. Several copies can share the work by `--only`.
"""

import argparse
from pathlib import Path

import numpy as np
from tabulate import tabulate

import calib_jax
from calib_jax import metrics
from calib_jax.cli import process
from calib_jax.runs.scoring import calibrator_of
from calib_jax.runs.stored_run import StoredRun

KINDS, SEEDS = (None, "sampling", "logit_adjustment"), (0, 1, 2)


def measure(folder: Path, data_dir: Path, balance: str | None, seed: int) -> list[float]:
    config = calib_jax.get_config("cifar10/deterministic:small")
    config.seed, config.data.imbalance_ratio, config.data.balance = seed, 100, balance
    run = folder / f"{balance or 'erm'}_{seed}"
    results = calib_jax.train(config, run, data_dir=data_dir)
    test, calibrator = StoredRun.open(run).read_predictions("test"), calibrator_of(results)
    class_counts = StoredRun.open(run).dataset.class_counts
    assert calibrator and class_counts
    # The test split is balanced, so these weights give it the training prevalence.
    weights = np.array(class_counts["train"])[test.labels]
    raw, calibrated = (
        metrics.nll(x, test.labels, weights=weights)
        for x in (test.probs(), calibrator.apply(test.logits))
    )
    return [100 * results["test/balanced_accuracy"], raw, calibrated]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--only", type=int, nargs="+", help="Train only these of the runs 0 to 8.")
    flags, runs = parser.parse_args(), [(kind, seed) for kind in KINDS for seed in SEEDS]
    process.set_up()
    values = [
        measure(flags.output_dir, flags.data_dir, *runs[i]) for i in flags.only or range(len(runs))
    ]
    if not flags.only:
        rows = [
            [
                kind or "None (ERM)",
                *(
                    f"{x.mean():.{n}f} ± {x.std(ddof=1):.{n}f}"
                    for x, n in zip(part.T, (1, 3, 3), strict=True)
                ),
            ]
            for kind, part in zip(KINDS, np.split(np.array(values), len(KINDS)), strict=True)
        ]
        header = ["`data.balance`", "Raw balanced accuracy (%)", "Raw NLL", "Calibrated NLL"]
        print(tabulate(rows, header, "github"))


if __name__ == "__main__":
    main()
