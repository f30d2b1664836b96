"""Tests each period against the reference, and dates a change."""

from typing import NamedTuple

import numpy as np

from calib_jax.metrics.statistics import drift
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.drift import Rates
from calib_jax.monitor.periods import Periods


class Episode(NamedTuple):
    """Consecutive periods that have drifted.

    Attributes:
      event: the event whose rate shows it best.
      distance: the largest difference of a rate from the reference's, over all its rows.
    """

    periods: slice
    event: int
    distance: float


class Changes(NamedTuple):
    """`distance` and `p_value` are each period's own. The p-values allow for all the tests."""

    distance: np.ndarray
    p_value: np.ndarray
    episodes: list[Episode]


def find(
    reference: Rates,
    totals: np.ndarray,
    periods: Periods,
    design: Design,
    *,
    tolerance: float,
    level: float,
) -> Changes:
    """Tests each period alone, and together with all that follow it, for a slight lasting change.

    `totals` is `[periods, events]`.
    """
    mass, (own_squares, later_squares) = periods.totals(design.weights), _squares(periods, design)
    own = Rates(totals / mass[:, None], mass**2 / own_squares)
    later_mass = _from_each_on(mass)
    later = Rates(_from_each_on(totals) / later_mass[:, None], later_mass**2 / later_squares)
    # Beyond the reference's size, more rows add little power, and the repeated inputs of any long
    # log would begin to raise false alarms.
    capped = (x._replace(sizes=np.minimum(x.sizes, reference.sizes)) for x in (own, later))
    tests = [drift.compare(reference, rates, tolerance) for rates in capped]
    p_values = np.minimum((2 * len(mass) - 1) * np.array([test.p_value for test in tests]), 1)
    is_clear, episodes, first = p_values[0] <= 1 - level, list[Episode](), 0
    while first < len(mass) and p_values[:, first:].min() <= 1 - level:
        kind, period = np.unravel_index(p_values[:, first:].argmin(), (2, len(mass) - first))
        event, period = int(tests[kind].event[first + period]), first + period
        before, after = reference.rates[0, event], (own, later)[kind].rates[period, event]
        start, stop = first + _most_changed(
            own.rates[first:, event], own.sizes[first:], before, after
        )
        if stop < len(mass) and not _has_ended(own, later, event, start, stop, before):
            stop = len(mass)
        while start > first and is_clear[start - 1]:  # a gradual change began before its midpoint
            start -= 1
        if episodes and episodes[-1].periods.stop == start:
            start = episodes.pop().periods.start
        rates = totals[start:stop].sum(axis=0) / mass[start:stop].sum()
        episodes.append(Episode(slice(start, stop), event, abs(rates - reference.rates).max()))
        first = stop
    return Changes(tests[0].distance, p_values[0], episodes)


def _from_each_on(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values[::-1], axis=0)[::-1]


def _squares(periods: Periods, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the clusters' squared weights: in each period, and from each period on."""
    if design.clusters is None:
        squares = periods.totals(design.weights**2)
        return squares, _from_each_on(squares)
    count = periods.codes.max() + 1
    keys, cells = np.unique(design.clusters * count + periods.codes, return_inverse=True)
    (clusters, period), mass = np.divmod(keys, count), np.bincount(cells, design.weights)
    afterwards = np.cumsum(np.bincount(clusters, mass))[clusters] - np.cumsum(mass)
    added = (mass + afterwards) ** 2 - afterwards**2
    return np.bincount(period, mass**2), _from_each_on(np.bincount(period, added))


def _most_changed(rates: np.ndarray, sizes: np.ndarray, before: float, after: float) -> np.ndarray:
    """The start and the stop of the periods whose rate is more likely `after` than `before`."""
    for _ in range(3):  # `after` is estimated again from the periods found
        gains = np.append(0, np.cumsum(sizes * (rates - (before + after) / 2) * (after - before)))
        stop = 1 + np.argmax((gains - np.minimum.accumulate(gains))[1:])
        start = gains[:stop].argmin()
        after = np.average(rates[start:stop], weights=sizes[start:stop])
    return np.array([start, stop])


def _has_ended(own: Rates, later: Rates, event: int, start: int, stop: int, before: float) -> bool:
    """Whether the later rows are clearly back. A short last period proves nothing."""
    sizes = own.sizes[start:stop]
    during = np.average(own.rates[start:stop, event], weights=sizes)
    since = later.rates[stop, event]
    is_closer = abs(since - before) < abs(since - during)
    return is_closer and drift.evidence(during, sizes.sum(), since, later.sizes[stop]) > np.log(
        1000
    )
