"""Runs the monitor, from the files to the record of its results."""

from typing import NamedTuple

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.audit import rule_results
from calib_jax.audit.readers import Source
from calib_jax.metrics.arrays import ratio
from calib_jax.metrics.statistics import drift
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.drift import Events, Outputs, Rates
from calib_jax.metrics.statistics.standard_errors import proportion
from calib_jax.monitor import changes, estimates, late_labels, periods, sides
from calib_jax.monitor.periods import Periods
from calib_jax.monitor.request import MonitorRequest
from calib_jax.monitor.sides import Side, Sides
from calib_jax.predictions.readers import plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.serving import guarantees


class Findings(NamedTuple):
    """`starts` is as in `Periods`, and `remarks` say what was read."""

    record: Json
    starts: np.ndarray | None
    name: str
    remarks: list[str]

    @property
    def has_alarm(self) -> bool:
        return bool(self.record["drift"] or self.record["guarantee_broken"])


def monitor(
    reference: Source, new_source: Source, request: MonitorRequest, options: ReadOptions
) -> Findings:
    both = sides.read(reference, new_source, request, options)
    times = periods.read(both.table, len(both.new.rows.values), request)
    record, columns, is_recent = _drift(both, times, request)
    # The probabilities take the most memory, and nothing else needs them.
    old, new = both.reference, both.new._replace(answers=both.new.answers._replace(probs=None))
    both = both._replace(new=new)
    warnings = [*plausibility.warnings_about(old.rows), *new.rows.reading.warnings]
    labels = late_labels.read(both.table, new.rows, options, warnings)
    is_right = old.answers.predicted == old.rows.labels
    chances = estimates.chance_of_being_right(
        new.answers.confidence, old.answers.confidence, is_right, old.rows.counts
    )
    counts, has_label = times.totals(None), labels != late_labels.UNLABELLED
    num_labelled = times.totals(has_label)
    columns = {"period": np.array(times.names), "num_examples": counts} | columns
    columns |= {
        "estimated_accuracy": np.clip(times.totals(chances) / counts, 0, 1),
        "num_labelled": num_labelled.astype(int),
        "accuracy": ratio(times.totals(new.answers.predicted == labels), num_labelled),
    }
    summary: Json = {
        "num_examples": len(is_right),
        "accuracy": float(np.average(is_right, weights=old.rows.counts)),
    }
    for name, field in (("ask_a_person", "is_asked"), ("unfamiliar", "is_unfamiliar")):
        before, now = getattr(old, field), getattr(new, field)
        summary[name] = None if before is None else np.average(before, weights=old.rows.counts)
        columns[name] = np.full(len(counts), np.nan) if now is None else times.totals(now) / counts
    record |= _guarantee(both, labels, is_recent, request.level)
    warnings += _selective_labelling(new, has_label, times)
    lists = {name: [None if x != x else x for x in each.tolist()] for name, each in columns.items()}
    record |= {
        "reference": summary,
        "periods": [
            dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
        ],
        "warnings": warnings,
    }
    remarks = [
        f"Reference: {len(is_right):,} labelled rows of {old.rows.name}.",
        f"New: {counts.sum():,} rows of {new.rows.name}, {has_label.sum():,} with a label.",
        f"Both are calibrated {both.calibration}.",
        *new.rows.reading.remarks,
    ]
    if both.rule and both.rule.calibrator.prior:
        remarks.append(
            "The reference is weighted so that its classes occur as the rule's prior says."
        )
    return Findings(record, times.starts, new.rows.name, remarks)


def _drift(
    both: Sides, times: Periods, request: MonitorRequest
) -> tuple[Json, dict[str, np.ndarray], np.ndarray]:
    """The results, each period's columns, and which rows are in the latest drift."""
    old, new = both.reference, both.new
    have_flags = old.is_unfamiliar is not None and new.is_unfamiliar is not None
    before, now = (side.outputs(with_flags=have_flags) for side in (old, new))
    have_classes = old.rows.has_classes and new.rows.has_classes
    events = Events.of_reference(before, old.rows.class_names if have_classes else ())
    totals = events.totals(now, None, times.codes, len(times.names))
    reference = Rates.of_sample(events, before, old.design)
    found = changes.find(
        reference, totals, times, new.design, tolerance=request.min_drift, level=request.level
    )
    has_drifted, is_latest = found.p_value <= 1 - request.level, np.zeros(len(totals), bool)
    record: Json = dict.fromkeys(("drift_since", "drift_until", "drift_size", "drift_in"))
    for episode in found.episodes:
        has_drifted[episode.periods] = True
    if found.episodes:
        (latest, event, distance), names = found.episodes[-1], times.names
        is_latest[latest] = True
        record = {
            "drift_since": names[latest.start],
            "drift_until": None if latest.stop == len(names) else names[latest.stop - 1],
            "drift_size": float(distance),
            "drift_in": events.subjects()[event],
        }
    columns = {"drift": has_drifted, "drift_size": found.distance, "p_value": found.p_value}
    return {"drift": bool(found.episodes), **record}, columns, is_latest[times.codes]


def _guarantee(both: Sides, labels: np.ndarray, is_recent: np.ndarray, level: float) -> Json:
    """Tests the labelled rows, and again those of the latest drift, which the rest would dilute."""
    rule, new, has_label = both.rule, both.new, labels != late_labels.UNLABELLED
    record: Json = {"guarantee_broken": None}
    if not (rule and rule.can_ask and has_label.any()):
        return record
    cutoff, sets = rule.cutoff, rule.calibrator.prediction_sets
    tests: dict[str, bool] = {}

    def test(name: str, outcomes: np.ndarray, among: np.ndarray, limit: float) -> None:
        """The guarantee is that the rate of `outcomes` is at most `limit`."""
        for rows in (among, among & is_recent):
            if rows.any() and not tests.get(name):
                rate = proportion(outcomes[rows], _part(new.design, rows), level)
                tests[name] = bool(rate.low > limit)
                if rows is among or tests[name]:
                    record[name] = rate.estimate
                    record[f"{name}_interval"] = [rate.low, rate.high]
                    record[f"{name}_rows"] = int(rows.sum())

    if (
        cutoff
        and new.is_asked is not None
        and guarantees.cutoff_covers_the_answers(rule.calibrator)
    ):
        record["target_risk"] = risk = cutoff.target_risk
        test("accepted_error", new.answers.answer != labels, has_label & ~new.is_asked, risk)
    if sets and new.answers.sets is not None:
        record["set_target_coverage"] = sets.coverage
        is_covered = new.answers.sets[np.arange(len(labels)), np.maximum(labels, 0)] & (labels >= 0)
        test("set_error", ~is_covered, has_label, 1 - rule_results.least_coverage(sets, level))
    return record | {"guarantee_broken": any(tests.values()) if tests else None}


def _part(design: Design, rows: np.ndarray) -> Design:
    if design.clusters is None:
        return Design(design.weights[rows])
    return Design(design.weights[rows], np.unique(design.clusters[rows], return_inverse=True)[1])


def _selective_labelling(new: Side, has_label: np.ndarray, times: Periods) -> list[str]:
    """A warning if the labelled rows differ from the other rows of their own periods."""
    fractions = (times.totals(has_label) / times.totals(None))[times.codes]
    is_partial = (fractions > 0) & (fractions < 1)
    if not is_partial.any():
        return []
    scores = {"the confidence": new.answers.confidence}
    scores |= {} if new.is_asked is None else {"asked": new.is_asked}
    parts = is_partial & ~has_label, is_partial & has_label
    outputs = [Outputs({k: x[rows] for k, x in scores.items()}, np.empty(0, int)) for rows in parts]
    without, labelled = (_part(new.design, rows) for rows in parts)
    # With these weights, each period counts as much as among the labelled rows.
    without = without._replace(weights=fractions[parts[0]] / (1 - fractions[parts[0]]))
    events = Events.of_reference(outputs[0], ())
    expected, found = map(Rates.of_sample, (events, events), outputs, (without, labelled))
    if drift.compare(expected, found).p_value[0] > 0.05:
        return []
    return [
        "The labelled rows are no random sample: their confidence, or how often they went to a "
        "person, differs from the other rows'. So the real accuracy describes them alone. To check "
        "a guarantee, label a random sample of the answered rows."
    ]
