"""Checks by simulation that a cut-off keeps its guarantee."""

import argparse

import numpy as np
from scipy import special

from calib_jax import calibrators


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    check_cutoff(parser.parse_args().runs)


if __name__ == "__main__":
    main()
