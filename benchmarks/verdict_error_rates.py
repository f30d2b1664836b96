"""Simulates studies whose true differences are known, and counts the verdicts that are wrong.

python -m benchmarks.verdict_error_rates

It saves benchmarks/results/verdict_error_rates.json, and writes the table into docs/studies.md.

Each simulated study draws new seeds and new held-out examples. The true difference is the mean over
all the simulated studies. Every way for a verdict to be wrong needs the interval to miss it.
"""

import argparse
import zlib
from typing import NamedTuple

import numpy as np
from scipy import special
from tabulate import tabulate

from benchmarks import records
from calib_jax._utils.storage import Json
from calib_jax.calibrators.temperature import lowest_nll
from calib_jax.studies.verdict_rule import Difference, halves

NAME, PAGE = "verdict_error_rates", records.ROOT / "docs/studies.md"
_NUM_BINS, _GRID = 15, np.arange(50, 300, 4) / 100


class Design(NamedTuple):
    """Two methods for two classes. A model's margin is an example's true log-odds, plus errors.

    Attributes:
      method_error, seed_error: the size of the errors that a method's seeds share, and of others.
      seed_spread: how much a seed changes the size of its errors, and its overconfidence.
      overconfidence: the factor on each method's margins.
      ease: the spread of the true log-odds. A high one makes mistakes rare.
      group_size: examples in a group share their log-odds, their errors and their label.
      bad_seeds: the chance that a seed of the first method goes wrong, with twice the errors.
      objective: "nll" or "ece", to fit a temperature on as many other examples.
    """

    metric: str
    num_seeds: int
    num_examples: int
    method_error: float = 0.7
    seed_error: float = 0.7
    seed_spread: float = 0.05
    overconfidence: tuple[float, float] = (1.5, 1.2)
    ease: float = 2.0
    group_size: int = 1
    bad_seeds: float = 0.0
    objective: str = ""


DESIGNS = {
    "Accuracy, 2 seeds": Design("accuracy", 2, 1000),
    "Accuracy, 3 seeds that differ widely": Design("accuracy", 3, 4000, 0.1, seed_spread=0.4),
    "Accuracy, 10 seeds that nearly agree": Design("accuracy", 10, 1000, 1.0, 0.1, 0.0),
    "Accuracy, 100 examples and few mistakes": Design("accuracy", 5, 100, 3.0, 1.0, ease=20.0),
    "Accuracy, 12 groups of 20": Design("accuracy", 5, 240, 1.0, 0.3, group_size=20),
    "Accuracy, 1 seed in 10 goes wrong": Design("accuracy", 5, 4000, 0.1, bad_seeds=0.1),
    "NLL, 5 seeds": Design("nll", 5, 500, overconfidence=(3.0, 1.2)),
    "ECE, far above its noise floor": Design("ece", 5, 2000, overconfidence=(2.0, 1.5)),
    "ECE, at its noise floor": Design("ece", 10, 2000, 0.2, 0.1, 0.02, (1.0, 1.0)),
    "ECE after a temperature by NLL": Design("ece", 5, 1000, 1.0, 0.3, objective="nll"),
    "ECE after a temperature by ECE": Design("ece", 3, 1000, 1.0, 0.3, objective="ece"),
}


def draw(design: Design, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One study's differences: `[S]` on all its data, and `[S, H]` on the halves."""
    count, shape = design.num_examples // design.group_size, (2, design.num_seeds, 1)
    size = design.seed_error * np.exp(design.seed_spread * rng.normal(size=shape))
    size[0] *= 1 + (rng.random(shape[1:]) < design.bad_seeds)
    scale = np.reshape(design.overconfidence, (2, 1, 1))
    scale = scale * np.exp(design.seed_spread * rng.normal(size=shape))

    def margins() -> np.ndarray:
        """`[2, S, N]`, the logit of the label minus that of the other class."""
        odds = design.ease * rng.normal(size=count)
        sign = np.where(rng.random(count) < special.expit(odds), 1, -1)
        errors = design.method_error * rng.normal(size=(2, 1, count))
        errors = errors + size * rng.normal(size=(2, design.num_seeds, count))
        return np.repeat(scale * sign * (odds + errors), design.group_size, axis=-1)

    units = np.arange(design.num_examples) // design.group_size
    masks = np.vstack([np.ones(len(units), bool), halves(units)])
    test, held_out = (margins().reshape(-1, len(units)) for _ in range(2))
    values = [_score(design, *pair, masks) for pair in zip(test, held_out, strict=True)]
    first, second = np.reshape(values, (2, design.num_seeds, -1))
    return (first - second)[:, 0], (first - second)[:, 1:]


def _score(design: Design, test: np.ndarray, held_out: np.ndarray, masks: np.ndarray) -> np.ndarray:
    if design.metric != "ece":
        by_row = test > 0 if design.metric == "accuracy" else np.logaddexp(0, -test)
        return masks @ by_row.astype(float) / masks.sum(axis=1)
    if not design.objective:
        return _ece(test, masks)
    if design.objective == "ece":
        fitted = _GRID[np.argmin([_ece(held_out / x, masks) for x in _GRID], axis=0)]
    else:
        logits, labels = np.stack([held_out, 0 * held_out], axis=1), np.zeros(len(test), int)
        fitted = np.array([lowest_nll(logits, labels, 1.0 * mask).temperature for mask in masks])
    return np.concatenate([_ece(test / x, y[None]) for x, y in zip(fitted, masks, strict=True)])


def _ece(margins: np.ndarray, masks: np.ndarray) -> np.ndarray:
    confidence = special.expit(abs(margins))
    gaps = np.zeros((len(margins), _NUM_BINS))
    bins = np.ceil(confidence * _NUM_BINS).astype(int) - 1
    gaps[np.arange(len(margins)), bins] = confidence - (margins > 0)
    return abs(masks @ gaps).sum(axis=1) / masks.sum(axis=1)


def error_rates(title: str, repeats: int, seed: int) -> Json:
    """How often the true difference is missed by the verdicts' interval, and by a plain t interval.

    `with_more_seeds` is for a study that is run with half of its seeds first, and again with all.
    """
    design = DESIGNS[title]
    rng = np.random.default_rng([seed, zlib.crc32(title.encode())])
    studies = [draw(design, rng) for _ in range(repeats)]
    truth = np.mean([whole for whole, _ in studies])
    num_units, num_seeds = design.num_examples // design.group_size, design.num_seeds

    def missed(count: int) -> np.ndarray:
        ends = [Difference.of(x[:count], y[:count], num_units).interval() for x, y in studies]
        return np.array([not low <= truth <= high for low, high in ends])

    wholes = np.array([whole for whole, _ in studies])
    reach = special.stdtrit(num_seeds - 1, 0.975) * wholes.std(axis=1, ddof=1) / num_seeds**0.5
    return {
        "repeats": repeats,
        "seed": seed,
        "missed": float(missed(num_seeds).mean()),
        "with_more_seeds": float((missed(max(2, num_seeds // 2)) | missed(num_seeds)).mean()),
        "seeds_alone": float(np.mean(abs(wholes.mean(axis=1) - truth) > reach)),
    }


def table() -> str:
    saved, columns = records.load(NAME), ("missed", "with_more_seeds", "seeds_alone")
    rows = [[title, *(f"{saved[title][x]:.1%}" for x in columns)] for title in DESIGNS]
    header = ["Design", "The verdicts' interval", "Looking twice", "A t interval over seeds alone"]
    return tabulate(rows, header, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    for title in DESIGNS:
        records.save(NAME, title, rates := error_rates(title, flags.repeats, flags.seed))
        print(title, rates, flush=True)
    records.write_section("verdict error rates", table(), PAGE)


if __name__ == "__main__":
    main()
