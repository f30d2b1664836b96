"""Checks by simulation that the tests, the intervals and the cut-off mean what they say."""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import special
from tabulate import tabulate

from calib_jax import calibrators, metrics

Draw = Callable[[np.random.Generator], bool]


def chances(rng: np.random.Generator, size: int) -> np.ndarray:
    """Each row's true chance of being right: from 0.3 to 0.95, and mostly high."""
    return 0.3 + 0.65 * rng.beta(3, 1, size)


def check_tests(runs: int, size: int = 5000) -> None:
    def against_the_floor(gap: float) -> Draw:
        def draw(rng: np.random.Generator) -> bool:
            chance = chances(rng, size)
            top = metrics.from_confidence(chance + gap, rng.random(size) < chance)
            return metrics.noise_floor(top, seed=int(rng.integers(2**31))).p_value <= 0.05

        return draw

    def paired(name: str, gap_a: float, gap_b: float, blurred: bool = False) -> Draw:
        def draw(rng: np.random.Generator) -> bool:
            # The models find the same rows hard, and share their luck on half of them.
            shared, luck, tops = chances(rng, size), rng.random(size), []
            for gap, blur in ((gap_a, False), (gap_b, blurred)):
                chance = np.where(rng.random(size) < 0.5, shared, chances(rng, size))
                chance = np.full(size, 0.7875) if blur else chance
                correct = np.where(rng.random(size) < 0.7, luck, rng.random(size)) < chance
                tops.append(metrics.from_confidence(chance + gap, correct))
            seed = int(rng.integers(2**31))
            return metrics.paired_test(*tops, names=[name], seed=seed)[name].p_value <= 0.05

        return draw

    cases = {
        "Noise floor: calibrated": against_the_floor(0),
        "Noise floor: 5 points overconfident": against_the_floor(0.05),
        "Paired ECE: both calibrated": paired("ece", 0, 0),
        "Paired ECE: both calibrated, one in a single bin": paired("ece", 0, 0, blurred=True),
        "Paired ECE: both 5 points overconfident": paired("ece", 0.05, 0.05),
        "Paired ECE: one calibrated, one 5 points over": paired("ece", 0, 0.05),
        "Paired accuracy: equal": paired("accuracy", 0, 0),
    }
    print(f"Share of {runs:,} simulations of {size:,} rows rejected at the 5% level")
    for title, draw in cases.items():
        rng = np.random.default_rng(0)
        print(f"  {title}: {np.mean([draw(rng) for _ in range(runs)]):.1%}", flush=True)


def check_cutoff(runs: int) -> None:
    """Confidence is calibrated and 1 - confidence is Beta(0.5, 4), so the true error is known."""
    print(f"Cut-offs for a risk of 2% at 95% confidence, in {runs:,} simulations")
    for size in (500, 5000):
        rng, missed, coverages = np.random.default_rng(0), 0, []
        for _ in range(runs):
            doubt = rng.beta(0.5, 4, size)
            cutoff = calibrators.fit_cutoff(1 - doubt, rng.random(size) > doubt, target_risk=0.02)
            if cutoff:
                coverages.append(special.betainc(0.5, 4, 1 - cutoff.raw_confidence))
                missed += (
                    special.betainc(1.5, 4, 1 - cutoff.raw_confidence) / 9 / coverages[-1] > 0.02
                )
        print(
            f"  {size:,} rows: found in {len(coverages) / runs:.1%}, over the target in "
            f"{missed / runs:.1%}, median coverage {np.median(coverages):.1%}"
        )


def check_intervals(runs: int) -> None:
    def draw(rng: np.random.Generator, size: int, sharpen: float) -> dict[str, metrics.Interval]:
        logits = 3 * rng.normal(size=(size, 10))
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        probs = special.softmax(sharpen * logits, axis=1)
        return metrics.intervals(probs, labels, seed=int(rng.integers(2**31)))

    columns = {}
    for title, sharpen in (("calibrated", 1.0), ("overconfident", 1.3)):
        rng = np.random.default_rng(0)
        huge = draw(rng, 3_000_000, sharpen)
        is_error = {name: "ece" in name or "error" in name or name == "ace" for name in huge}
        truth = {
            name: 0 if sharpen == 1 and is_error[name] else x.estimate for name, x in huge.items()
        }
        for size in (500, 5000):
            found = [draw(rng, size, sharpen) for _ in range(runs)]
            columns[f"{title}, {size:,}"] = {
                name: f"{np.mean([x[name].low <= value <= x[name].high for x in found]):.0%}"
                for name, value in truth.items()
            }
    print(f"Coverage of the 95% intervals, in {runs:,} simulations with 10 classes")
    rows = [[name, *(column[name] for column in columns.values())] for name in truth]
    print(tabulate(rows, ["", *columns], "github"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--interval_runs", type=int, default=300)
    flags = parser.parse_args()
    if flags.runs:
        check_tests(flags.runs)
        check_cutoff(flags.runs)
    if flags.interval_runs:
        check_intervals(flags.interval_runs)


if __name__ == "__main__":
    main()
