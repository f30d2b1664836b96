"""The monitor's results as sentences and a table, for the terminal and the page alike."""

from collections.abc import Callable, Iterator

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.audit.reports.display import Grid
from calib_jax.audit.reports.paragraphs import joined
from calib_jax.monitor.findings import Findings

_COLUMNS = {
    "num_examples": "Rows",
    "drift": "Drift",
    "drift_size": "Its size",
    "estimated_accuracy": "Estimated accuracy",
    "accuracy": "Real accuracy",
    "num_labelled": "Labels",
    "ask_a_person": "To a person",
    "unfamiliar": "Unfamiliar",
}
LEGEND = (
    "A drift's size is the largest difference from the reference in the fraction of rows above "
    "some probability, or of one predicted class. Chance alone gives a small period some size. The "
    "accuracy is estimated from the confidence, so it can miss a change that leaves the model sure."
)


def as_text(findings: Findings, reword: Callable[[str], str] = str) -> str:
    record = findings.record
    verdict = [headline(record), *meaning(record), *guarantee(record)]
    return joined([findings.remarks, table(record), [LEGEND], verdict], reword)


def headline(record: Json) -> str:
    if not record["drift"]:
        return "No drift shows: the new predictions look like the reference's."
    if len(record["periods"]) == 1:
        return "The data has drifted."
    if record["drift_until"]:
        return f"The data drifted from {record['drift_since']} to {record['drift_until']}."
    return f"The data has drifted since {record['drift_since']}."


def meaning(record: Json) -> Iterator[str]:
    periods, where = record["periods"], "Over all the new rows"
    if record["drift"]:
        yield (
            f"The drift's size is {record['drift_size']:.0%}, and it shows most clearly in "
            f"{record['drift_in']}."
        )
        names = [period["period"] for period in periods]
        first, last = (names.index(record[x] or names[-1]) for x in ("drift_since", "drift_until"))
        if earlier := [period["period"] for period in periods[:first] if period["drift"]]:
            yield f"It had also drifted before, in {len(earlier):,} periods from {earlier[0]} on."
        periods, where = periods[first : last + 1], "In those rows"
    estimate = _mean(periods, "estimated_accuracy", "num_examples")
    sentence = (
        f"{where}, the accuracy is estimated at {estimate:.1%}, against "
        f"{record['reference']['accuracy']:.1%} on the reference."
    )
    if count := sum(period["num_labelled"] for period in periods):
        accuracy = _mean(periods, "accuracy", "num_labelled")
        sentence += f" On the {count:,} that have a label, it is {accuracy:.1%}."
    yield sentence
    if periods[0]["ask_a_person"] is not None:
        before = record["reference"]["ask_a_person"]
        comparison = "" if before is None else f", against {before:.1%} of the reference"
        asked = _mean(periods, "ask_a_person", "num_examples")
        yield f"The rule sent {asked:.1%} to a person{comparison}."


def guarantee(record: Json) -> Iterator[str]:
    if (is_broken := record["guarantee_broken"]) is None:
        if record["drift"]:
            yield "A guarantee holds only for data like the held-out data, so don't rely on one."
        if any(period["num_labelled"] for period in record["periods"]):
            yield "To check a guarantee on the labels, give its rule with `load_calibrator`."
        return
    yield "The guarantee is broken." if is_broken else "The labels don't contradict the guarantee."
    for key, subject, failure, target in (
        ("accepted_error", "answers", "are wrong", record.get("target_risk")),
        (
            "set_error",
            "sets",
            "miss the true class",
            1 - record.get("set_target_coverage", 0),
        ),
    ):
        if key in record:
            low, high = record[f"{key}_interval"]
            yield (
                f"Of {record[f'{key}_rows']:,} labelled {subject}, {record[key]:.1%} ({low:.1%} to "
                f"{high:.1%}) {failure}, for a target of {target:.1%}."
            )


def table(record: Json) -> Grid:
    periods = record["periods"]
    keys = [key for key in _COLUMNS if any(period[key] is not None for period in periods)]
    if "accuracy" not in keys:
        keys.remove("num_labelled")
    rows = [[period["period"], *(_cell(period[key]) for key in keys)] for period in periods]
    return Grid("", ["Period", *(_COLUMNS[key] for key in keys)], rows)


def _cell(value: bool | float | None) -> str:
    if value is None or isinstance(value, bool):
        return {None: "", True: "Yes", False: "No"}[value]
    return f"{value:,}" if isinstance(value, int) else f"{value:.1%}"


def _mean(periods: list[Json], key: str, count: str) -> float:
    return float(np.average([x[key] or 0 for x in periods], weights=[x[count] for x in periods]))
