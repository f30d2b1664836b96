"""Checks `--calibrator=auto` on real predictions, and what groups, sets and `apply` cost."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from calib_jax.audit import analysis, held_out_rows, readers
from calib_jax.predictions.readers.options import ReadOptions

_COSTS = {
    (1_000_000, 10): ["--group_column=site"],
    (50_000, 1000): ["--split", "--coverage=0.9", "--set_score=aps"],
}


def auto_against_temperature(path: Path) -> list[str]:
    """The mean test NLL over ten `--split` seeds, and how often each kind was chosen."""
    saved, losses, kinds = readers.read_scored(path, ReadOptions()), [], []
    for seed in range(10):
        scored, held_out = held_out_rows.split(saved, 0.5, seed)
        auto = analysis.choose_calibrator(
            held_out.predictions, top_label=False, seed=seed
        ).calibrator
        plain = analysis.fit_calibrator(
            held_out.predictions, "temperature", objective="nll", top_label=False, num_bins=15
        )
        samples = (analysis.calibrated(scored, x).sample for x in (plain, auto))
        losses.append([x.probs.nll(scored.labels).mean() for x in samples if x.probs])
        kinds.append(auto.kind)
    means = np.mean(losses, axis=0)
    chosen = ", ".join(f"{kind} {kinds.count(kind)}" for kind in dict.fromkeys(kinds))
    return [path.name, *(f"{x:.4f}" for x in means), f"{means[1] / means[0] - 1:+.2%}", chosen]


def costs() -> Iterator[list[str]]:
    for (size, num_classes), flags in _COSTS.items():
        rng = np.random.default_rng(0)
        logits = 4 * rng.standard_normal((size, num_classes), np.float32)
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "predictions.npz")
            np.savez(path, logits=1.5 * logits, labels=labels, site=rng.integers(20, size=size))
            del logits
            plain, asked = launch("evaluate", path), launch("evaluate", path, *flags)
        yield [f"{size:,} x {num_classes:,}", f"`{' '.join(flags)}`", *compared(plain, asked)]


def cost_of_apply(size: int = 1_000_000, rounds: int = 3) -> list[str]:
    """From CSV to CSV, with sets, against the audit that fits them. Each figure is a median."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(size, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    with tempfile.TemporaryDirectory() as folder:
        path, rule, output = (Path(folder, x) for x in ("scores.csv", "rule.json", "answers.csv"))
        table = pd.DataFrame(1.5 * logits).add_prefix("logit_")
        table.assign(label=labels).to_csv(path, index_label="id")
        commands = (
            ["evaluate", path, "--split", "--coverage=0.9", f"--save_calibrator={rule}"],
            ["apply", rule, path, f"--output={output}"],
        )
        measured = []
        for _ in range(rounds):
            measured.append([launch(*words) for words in commands])
            output.unlink()
    return [f"{size:,} x 3", *compared(*np.median(measured, axis=0))]


def compared(first: Sequence[float], second: Sequence[float]) -> list[str]:
    cells = [f"{seconds:.1f} s, {gigabytes:.2f} GB" for seconds, gigabytes in (first, second)]
    return [*cells, *(f"{x / y:.2f}" for x, y in zip(second, first, strict=True))]


def launch(*words: object) -> tuple[float, float]:
    """The command's seconds, and its peak memory in GB as Linux reports it."""
    # A child's peak starts at its parent's, so the command reports its own high-water mark.
    code = (
        "import pathlib, sys; from calib_jax.cli import main; main(sys.argv[1:]); "
        "print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code, *map(str, words)])
    return time.perf_counter() - started, int(output.split()[-1]) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="Without any, the costs are measured.")
    if files := parser.parse_args().files:
        header = ["", "Temperature's NLL", "Auto's NLL", "Change", "Chosen"]
        print(
            tabulate(map(auto_against_temperature, files), header, "github", disable_numparse=True)
        )
    else:
        header = ["Size", "Flags", "Plain", "With the flags", "Time ratio", "Memory ratio"]
        print(tabulate(costs(), header, "github", disable_numparse=True), end="\n\n")
        header = ["Size", "`evaluate`", "`apply`", *header[-2:]]
        print(tabulate([cost_of_apply()], header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
