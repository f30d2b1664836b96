"""Measures the release gates by simulation, and writes the results into docs/metrics.md.

python -m benchmarks.error_rates.gates

Each result is saved in benchmarks/results/gates.json as soon as it is known, and a saved one is not
run again. Delete that file to start afresh.
"""

import argparse
import collections
import functools
import zlib
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import numpy as np
from tabulate import tabulate

import calib_jax
from benchmarks import records
from benchmarks.error_rates import designs
from calib_jax._utils.storage import Json
from calib_jax.audit import calibration, comparison, folds, regressions
from calib_jax.audit.readers import FittingData
from calib_jax.audit.request import Request, Settings
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions

_NAME = "gates"
_OF_PROBABILITIES = ("nll", "brier", "accuracy", "ece")
_NOISE, _MORE_NOISE = 0.5, 1.0  # on the logits of an equally good model, and of a worse one
_NUM_SEEDS = 6
_WAYS = ("split", "validation", "validation, the same rule")


class Case(NamedTuple):
    design: designs.Design
    request: Request = Request()
    metrics: tuple[str, ...] = _OF_PROBABILITIES


CASES = {
    "600 rows, 3 classes": Case(lambda rng: designs.independent(rng, 600, 3)),
    "800 rows, 5% positive, isotonic": Case(
        lambda rng: designs.detector(rng, 800, -4, 1.7),
        Request(calibrator="isotonic"),
        _OF_PROBABILITIES[1:],  # isotonic regression gives probabilities of 0, and so no finite NLL
    ),
    "60 uneven clusters of identical rows": Case(
        designs.CALIBRATED["60 uneven clusters of identical rows"]
    ),
    "50 uneven clusters with uneven weights": Case(
        designs.CALIBRATED["50 uneven clusters with uneven weights"]
    ),
    "400 rows, weights lognormal(0, 2)": Case(
        designs.CALIBRATED["400 rows, weights lognormal(0, 2)"]
    ),
    "2,000 rows, a cut-off": Case(
        lambda rng: designs.independent(rng, 2000, 3),
        Request(target_risk=0.15),
        ("coverage", "accepted_error"),
    ),
    "500 clusters of 3, sets, a threshold and a prior": Case(
        lambda rng: designs.clustered(rng, np.full(500, 3), 2, correlation=0.5),
        Request(coverage=0.9, decision_threshold="sensitivity=0.9", prior=[0.7, 0.3]),
        ("coverage", "accepted_error", "sensitivity", "specificity", "set_size"),
    ),
}


def model(rng: np.random.Generator, rows: Predictions, noise: float, scale: float) -> Predictions:
    """Noise makes it worse. The scale of its logits doesn't, once it is calibrated."""
    units = np.arange(len(rows.labels)) if rows.clusters is None else rows.clusters.codes
    errors = rng.standard_normal((units.max() + 1, rows.values.shape[1]))[units]
    logits = scale * (np.log(rows.values + 1e-9) + noise * errors)
    numbers = np.arange(len(rows.labels))
    return rows.replace(
        form="logits", values=logits, predicted=logits.argmax(axis=1), row_numbers=numbers
    )


def failed_metrics(rng: np.random.Generator, case: Case, way: str, noise: float) -> dict[str, bool]:
    """Whether each metric alone fails the gate, and whether all of them together do."""
    options, settings = ReadOptions(), Settings()
    names = regressions.parse([x for x in _OF_PROBABILITIES if x in ("accuracy", *case.metrics)])
    scored, held_out = case.design(rng), case.design(rng)
    is_exact = way == "validation, the same rule"  # so what is served is exactly as good
    pair = [model(rng, scored, _NOISE, 1), model(rng, scored, noise, 1 if is_exact else 2)]
    if way == "split":
        outcome = comparison.out_of_fold(
            pair, case.request.replace(split=0.5), options, settings, names
        )
    else:
        own = [model(rng, held_out, _NOISE, 1)]
        own.append(own[0] if is_exact else model(rng, held_out, noise, 2))
        fits = [
            calibration.fit(rows, FittingData(x), case.request, options, settings)
            for rows, x in zip(pair, own, strict=True)
        ]
        outcome = comparison.under_rules(pair, fits, settings, names)
    record = outcome.tested(settings.level)
    gates = {name: [name] for name in case.metrics} | {"together": list(case.metrics)}
    return {
        title: bool(regressions.judge(regressions.parse(x), record, settings.level)["failures"])
        for title, x in gates.items()
    }


def failure_rates(title: str, way: str, noise: float, repeats: int, seed: int) -> Json:
    rng, counts = (
        np.random.default_rng([seed, zlib.crc32(title.encode())]),
        collections.Counter[str](),
    )
    for _ in range(repeats):
        counts.update(failed_metrics(rng, CASES[title], way, noise))
    return {"rates": {name: count / repeats for name, count in counts.items()}}


def flips(repeats: int, seed: int) -> Json:
    """The share of files on which six seeds disagree, with a limit at the median of all values."""
    rng, values = np.random.default_rng(seed), collections.defaultdict(list)
    for _ in range(repeats):
        rows = designs.sharpened(designs.independent(rng, 600, 3), 2)
        data = {"probs": rows.values, "labels": rows.labels}
        evaluate = functools.partial(calib_jax.audit.evaluate, data, split=0.5)
        for number in range(_NUM_SEEDS):
            results = evaluate(seed=number, fail_above={"calibrated_ece": 1}).results
            values["One split"].append(results["calibrated_ece"])
            values["Out of fold"].append(results["limits"][0]["value"])
            others = range(10 * number, 10 * number + 10)
            with mock.patch.object(folds, "seeds", return_value=others):
                (limit,) = evaluate(fail_above={"calibrated_ece": 1}).results["limits"]
            values["Out of fold, if the folds did follow the seed"].append(limit["value"])
    record = {}
    for title, flat in values.items():
        by_file = np.reshape(flat, (repeats, _NUM_SEEDS))
        fails = (by_file > np.median(by_file)).mean(axis=1)
        record[title] = {
            "mean": by_file.mean(),
            "deviation": by_file.std(axis=1, ddof=1).mean(),
            "files_that_flip": np.mean((fails > 0) & (fails < 1)),
        }
    return {"ways": record}


def rates_table(saved: Json) -> str:
    def cell(key: str) -> str:
        rates = saved[key]["rates"]
        worst = max(x for name, x in rates.items() if name != "together")
        return f"{worst:.1%} / {rates['together']:.1%}"

    rows = [
        [title, *(cell(f"{title}: {way}") for way in _WAYS)]
        + [f"{saved[f'{title}: worse, {x}']['rates']['together']:.0%}" for x in _WAYS[:2]]
        for title in CASES
    ]
    header = ["Design", "`--split`", "`--validation`", "The same rule on both sides"]
    header += ["Power, `--split`", "Power, `--validation`"]
    return tabulate(rows, header, "github", disable_numparse=True)


def flips_table(saved: Json) -> str:
    rows = [
        [title, f"{x['mean']:.2%}", f"{x['deviation']:.2%}", f"{x['files_that_flip']:.0%}"]
        for title, x in saved["flips"]["ways"].items()
    ]
    header = ["Calibrated ECE", "Mean", "Deviation over seeds", "Files whose result flips"]
    return tabulate(rows, header, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2027)
    flags = parser.parse_args()
    jobs: dict[str, tuple[Callable[..., Json], int]] = {"flips": (flips, flags.repeats // 10)}
    for title in CASES:
        rates = functools.partial(failure_rates, title)
        for way in _WAYS:
            jobs[f"{title}: {way}"] = functools.partial(rates, way, _NOISE), flags.repeats
        for way in _WAYS[:2]:
            job = functools.partial(rates, way, _MORE_NOISE)
            jobs[f"{title}: worse, {way}"] = job, flags.repeats // 5
    for key, (run, repeats) in jobs.items():
        options = {"repeats": repeats, "seed": flags.seed}
        if not options.items() <= records.load(_NAME).get(key, {}).items():
            records.save(_NAME, key, options | run(**options))
            print(f"Finished {key}", flush=True)
    page, saved = records.ROOT / "docs/metrics.md", records.load(_NAME)
    records.write_section("gate rates", rates_table(saved), page)
    records.write_section("gate flips", flips_table(saved), page)


if __name__ == "__main__":
    main()
