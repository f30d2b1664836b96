"""Gives each of a study's claims its verdict, in each setting."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from calib_jax.errors import InputError
from calib_jax.runs import keys
from calib_jax.studies import summary
from calib_jax.studies.definition import Claim
from calib_jax.studies.records import FAILED, StudyResults
from calib_jax.studies.summary import Block, Row
from calib_jax.studies.verdict_rule import UNDECIDED, Difference


@dataclasses.dataclass(frozen=True, kw_only=True)
class Verdict:
    """A claim's outcome in one setting.

    Attributes:
      difference, low, high: the variant's value minus the baseline's, and its interval.
      num_seeds, num_planned: how many seeds both rows have finished, and how many the study has.
      more_seeds: about how many more would decide it. It is None if that is unknown, or none would.
      obstacle: why it is undecided, unless more seeds are all that it needs.
      notes: what a reader must know beside it.
    """

    name: str
    claim: Claim
    key: keys.ResultKey
    setting: str
    data: str
    outcome: str = UNDECIDED
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    num_seeds: int = 0
    num_planned: int
    more_seeds: int | None = None
    obstacle: str = ""
    notes: Sequence[str] = ()


def verdicts(results: StudyResults) -> list[Verdict]:
    """`results` must have been read `for_verdicts`."""
    if not results.study.claims:
        raise InputError(
            "This study states no claims, so it has no verdicts. Add `claims` to what its "
            "get_study() returns, and run its sweep again."
        )
    blocks = summary.summarize(results)
    return [
        _verdict(results, name, [block for block in blocks if block.setting == setting])
        for setting in results.study.settings
        for name in results.study.claims
    ]


def _verdict(results: StudyResults, name: str, blocks: Sequence[Block]) -> Verdict:
    """`blocks` are a setting's tables, of which there are several if its rows' data differ."""
    claim = results.study.claims[name]
    names = claim.variant, claim.baseline
    trained = [[x for x in blocks if any(row.runs for row in _rows(x, side))] for side in names]
    shared = [block for block in trained[0] if any(block is x for x in trained[1])]
    verdict = Verdict(
        name=name,
        claim=claim,
        key=keys.describe(claim.metric, results.user_metrics),
        setting=blocks[0].setting,
        data=shared[0].data if shared else "",
        num_planned=len(results.study.seeds),
        notes=list(_notes(results, name, [r for x in blocks for n in names for r in _rows(x, n)])),
    )
    if not all(trained):
        return dataclasses.replace(verdict, obstacle="not run yet")
    if len(shared) != 1:
        return dataclasses.replace(verdict, obstacle="its runs differ in their data or scoring")
    ours, theirs = (_rows(shared[0], side) for side in names)
    if any(row.version for row in ours + theirs):
        return dataclasses.replace(verdict, obstacle="its runs differ in their code or inputs")
    if len(ours + theirs) > 2:
        return dataclasses.replace(verdict, obstacle="no swept value is selected yet")
    return _decided(verdict, ours[0], theirs[0])


def _rows(block: Block, name: str) -> list[Row]:
    return [x for x in block.rows if name in (x.variant, summary.title(x.variant, x.swept))]


def _decided(verdict: Verdict, ours: Row, theirs: Row) -> Verdict:
    claim = verdict.claim
    first, second = (row.by_seed(claim.metric) for row in (ours, theirs))
    if not (seeds := [seed for seed in first if seed in second]):
        return dataclasses.replace(verdict, obstacle="no seed has finished in both rows")
    whole = np.array([first[seed] - second[seed] for seed in seeds])
    verdict = dataclasses.replace(verdict, difference=float(whole.mean()), num_seeds=len(seeds))
    if not np.isfinite(whole).all():
        return dataclasses.replace(verdict, obstacle="a run has no value of this metric")
    by_row = [row.stored(claim.metric, "half_samples") for row in (ours, theirs)]
    found = [by_seed[seed] for by_seed in by_row for seed in seeds]
    if not all(found):
        return dataclasses.replace(verdict, obstacle="a run lacks its saved predictions")
    on_halves = np.array([x["values"] for x in found], float).reshape(2, len(seeds), -1)
    num_units = min(x["num_units"] for x in found)
    if num_units < 2 or not np.isfinite(on_halves).all():
        return dataclasses.replace(verdict, obstacle="it needs more held-out data")
    if len(seeds) < 2:
        return dataclasses.replace(verdict, obstacle="an interval needs a second seed")
    difference = Difference.of(whole, on_halves[0] - on_halves[1], num_units)
    low, high = difference.interval()
    more_seeds = difference.more_seeds(claim.expect, claim.margin)
    return dataclasses.replace(
        verdict,
        outcome=difference.verdict(claim.expect, claim.margin),
        low=low,
        high=high,
        more_seeds=more_seeds,
        obstacle="it needs more held-out data" if more_seeds is None else "",
    )


def _notes(results: StudyResults, name: str, rows: Sequence[Row]) -> Iterator[str]:
    if name in results.study.late_claims:
        yield f"The claim {name!r} was stated or changed after some runs had finished."
    for row in rows:
        for run in row.others:
            if run.status == FAILED:
                yield f"{row.title} failed with seed {run.seed}, which its verdicts leave out."
        for run in row.runs:
            yield from run.notes
