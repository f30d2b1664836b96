"""An audit's results in sentences, for the terminal and the page alike."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed, printable
from calib_jax.audit import records
from calib_jax.audit.calibration import Fit
from calib_jax.audit.decisions import RATES
from calib_jax.audit.findings import Findings
from calib_jax.audit.reports import display
from calib_jax.audit.reports.display import with_interval
from calib_jax.calibrators import Calibrator
from calib_jax.serving import guarantees

Lines = list[str]  # a paragraph
OUT_OF_FOLD = (
    "Limits are judged on all the rows, each scored by a fit on other rows, over several rounds of "
    "folds. Their values therefore don't depend on `seed`, and differ from the other results, "
    "which are of one split."
)
_MAX_CLASSES_NAMED = 5


def as_text(findings: Findings, reword: Callable[[str], str] = str) -> str:
    """The tables and the verdict. `reword` is applied to each sentence, and never to a table."""
    record, raw = findings.record, findings.raw
    blocks: list[Lines | display.Grid] = [
        what_was_scored(findings),
        display.metrics_table(record, findings.settings.level),
        [f"Raw: {record['verdict']}"],
    ]
    if "calibrator" in record:
        verdict = f"With it, calibrated: {record['calibrated_verdict']}"
        blocks.append([*calibrator(findings.fit), verdict])
    blocks += [[note] for note in record["notes"]]
    blocks += display.group_tables(record, raw.groups.column) if raw.groups else []
    blocks += [lines for _, lines in decisions(findings)]
    blocks += display.class_tables(record["per_class"]) if "per_class" in record else []
    blocks += [display.confusion_table(record, raw.class_names)] if "confusions" in record else []
    if "limits" in record:
        blocks += [
            display.limits_table(record),
            *([[OUT_OF_FOLD]] if findings.request.split else []),
        ]
    return joined(blocks, reword)


def joined(blocks: Sequence[Lines | display.Grid], reword: Callable[[str], str]) -> str:
    return "\n\n".join(
        "\n".join(map(printable, map(reword, x))) if isinstance(x, list) else str(x) for x in blocks
    )


def what_was_scored(findings: Findings) -> Lines:
    record, everything = findings.record, findings.all_rows
    lines = display.what_was_read(everything)
    if count := np.count_nonzero(everything.counts == 0):
        lines.append(f"{count:,} rows have a weight of 0, and don't count.")
    if findings.request.split:
        lines.append(
            f"Of these rows, {record['num_examples']:,} are scored and the rest are fitted on."
        )
    if prior := findings.fit.prior:
        names, order = everything.class_names, np.argsort(-prior.frequencies, kind="stable")
        named = order[:_MAX_CLASSES_NAMED]
        shown = ", ".join(f"{names[k]!r} {prior.frequencies[k]:.2%}" for k in named)
        origin = prior.estimated_from and f", estimated from {prior.estimated_from} without labels"
        end = ", ..." if len(order) > _MAX_CLASSES_NAMED else "."
        lines.append(f"Prior{origin or ''}: {shown}{end}")
        if not prior.is_of_scored_rows:
            lines.append("Every result weights the rows so that the classes occur at those rates.")
        if not findings.fit.fitted_on:
            lines.append(
                "To adjust the probabilities to that prior too, give `validation` or `split`."
            )
    if "effective_num_examples" in record:
        lines.append(
            f"With their weights, the {record['num_examples']:,} scored rows are as informative as "
            f"{record['effective_num_examples']:,.0f} unweighted ones (the effective number of "
            "rows)."
        )
    return lines


def calibrator(fit: Fit) -> Lines:
    record = records.of_calibrator(fit)
    line = f"Calibrator: {record['calibrator']}"
    line += f" {record['temperature']:.4g}" if "temperature" in record else ""
    if fit.fitted_on and record["calibrator"] != "none":
        line += f", fitted on {len(fit.fitted_on.labels):,} rows of {fit.fitted_on.name}"
    line += "" if record.get("converged", True) else " (the fit found no optimum)"
    line += ", then adjusted to the prior" if fit.calibrator and fit.calibrator.prior else ""
    return [f"{line}.", *([record["calibrator_reason"]] if "calibrator_reason" in record else [])]


def decisions(findings: Findings) -> Iterator[tuple[str, Lines]]:
    """A title and a paragraph for each rule that turns the probabilities into actions."""
    record = findings.record
    if "decision_threshold" in record:
        yield "The decision threshold", _threshold(record)
    if "target_risk" in record:
        yield "When to ask a person", _cutoff(findings) + _basis(findings)
    if "set_coverage" in record:
        yield "Prediction sets", _sets(findings) + ([] if "cutoff" in record else _basis(findings))
    if "unfamiliar" in record:
        share = f"On the scored rows it flags {record['unfamiliar']:.2%}."
        yield "Unfamiliar inputs", [*guarantees.of_unfamiliar(findings.fit.rule.calibrator), share]


def _threshold(record: Json) -> Lines:
    stage = "calibrated" if "calibrator" in record else "raw"
    line = (
        f"Call a row {record['decision_class']!r} if its {stage} probability is at least "
        f"{record['decision_threshold']:.4g}."
    )
    for name, value in record.get("decision_target", {}).items():
        if name == "costs":
            aim = "costs least, at {:g} for a false positive and {:g} for a false negative"
            aim = aim.format(*value)
        else:
            aim = f"just reaches a {name} of {100 * value:g}%"
        line += f" On the held-out rows, that {aim}."
    rates = ", ".join(f"{name} {with_interval(record, name)}" for name in RATES)
    return [line, f"On the scored rows: {rates}."]


def _cutoff(findings: Findings) -> Lines:
    record = findings.record
    if record["cutoff"] is None:
        lines = guarantees.of_cutoff(findings.fit.rule.calibrator)
        if "cutoff_rows" in record:
            lines.append(f"There were {record['cutoff_rows']:,} in all.")
        return lines
    score = "an answer whose calibrated probability is"
    if record["cutoff_on"] == "raw_confidence":
        score = "a raw confidence"
    return [
        f"Accept {score} above {_shortest(record['cutoff'])}, and ask a person about the rest.",
        *_guarantee(findings, guarantees.of_cutoff),
        _answered(record),
        *sacrificed_by_cutoff(record),
    ]


def _shortest(probability: float) -> str:
    """Four decimals, and more where they would round to 0 or 1."""
    nearest = min(probability, 1 - probability)
    return f"{probability:.{max(4, 2 - math.floor(math.log10(nearest))) if nearest > 0 else 0}f}"


def _guarantee(findings: Findings, sentences: Callable[[Calibrator], Lines]) -> Lines:
    if findings.fit.caveat:
        return [f"The loaded rule guarantees nothing here, because {findings.fit.caveat}."]
    calibrator = findings.fit.rule.calibrator
    if findings.record["guarantee_broken"]:
        calibrator = dataclasses.replace(calibrator, guarantee_broken=True)
    return sentences(calibrator)


def _answered(record: Json) -> str:
    error = with_interval(record, "accepted_error")
    return f"On the scored rows it accepts {record['coverage']:.2%}, with an error of {error}."


def sacrificed_by_cutoff(record: Json) -> Iterator[str]:
    """Says if the promise holds over all rows, but at one class's expense."""
    if names := record.get("cutoff_sacrificed_classes"):
        worst = next(x for x in record["per_class"] if x["class"] == names[0])
        others = f" It fails {listed(names[1:])} too." if names[1:] else ""
        yield (
            f"The cut-off sacrifices the class {names[0]!r}: it accepts {worst['coverage']:.0%} of "
            f"that class's rows, and {worst['accepted_error']:.0%} of those wrongly.{others} For a "
            "promise to every class, use prediction sets with `per_class_coverage`."
        )


def _sets(findings: Findings) -> Lines:
    record = findings.record
    lines = [
        *_guarantee(findings, guarantees.of_sets),
        f"On {record['set_num_examples']:,} scored rows they hold the true class "
        f"{with_interval(record, 'set_coverage')} of the time. A set has {record['set_size']:.2f} "
        "classes on average, and always holds the answer.",
        "Where several classes are plausible, the rule asks a person.",
    ]
    if "cutoff" not in record:
        lines.append(_answered(record))
    return [*lines, *sacrificed_by_sets(record)]


def sacrificed_by_sets(record: Json) -> Iterator[str]:
    if names := record.get("set_sacrificed_classes"):
        coverage = record["set_coverage_by_class"][record["set_class_names"].index(names[0])]
        others = f" They fail {listed(names[1:])} too." if names[1:] else ""
        remedy = "For a promise to every class, add `per_class_coverage`."
        if record["set_per_class"]:
            remedy = "Its threshold came from few rows, or from rows unlike the scored ones."
        yield (
            f"The sets hold the class {names[0]!r} for only {coverage:.0%} of its rows.{others} "
            f"{remedy}"
        )


def _basis(findings: Findings) -> Lines:
    """Which rows the guarantees rest on, where that isn't simply the held-out ones."""
    fit, lines = findings.fit, []
    if fit.remaining:
        lines.append(
            "The run has no calibration split, and training may have learned from any validation "
            f"split. So test rows were fitted on, and the rule is scored on the other "
            f"{len(fit.remaining.labels):,}."
        )
    if (rows := fit.fitted_on) and (rows.weights is not None or rows.clusters or fit.prior):
        lines.append(
            "A guarantee needs independent, unweighted rows, so it rests on a random sample of "
            "the held-out rows that follows their weights, with at most one from each cluster."
        )
    return lines
