"""An audit as one page, which opens with advice for a reader who isn't a statistician."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from calib_jax._utils.pages import render_page
from calib_jax._utils.provenance import Provenance
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.audit import by_class
from calib_jax.audit.findings import Findings
from calib_jax.audit.reports import banners, display, paragraphs, plots
from calib_jax.audit.reports.display import Grid
from calib_jax.metrics.statistics.assessment import LARGE_ECE
from calib_jax.predictions.record import Predictions

_NUM_MISTAKES = 15
_MAX_CLASSES_SHOWN = 20
_SMALL_ECE = 0.02
_MAX_FAILURES_SHOWN = 10
_NO_LIMITS = "No limit was set. For a pass or a fail, give `fail_above` or `fail_below`."


def render(findings: Findings, provenance: Provenance, reword: Callable[[str], str] = str) -> bytes:
    """`reword` is applied to each sentence, and never to a table."""
    record, raw, level = findings.record, findings.raw, findings.settings.level
    classes, class_tables = list[Json](), []
    if raw.has_classes:
        classes = record.get("per_class") or by_class.per_class(
            raw, findings.calibrated, findings.settings.num_bins
        )
        confusions = display.confusion_table(record | by_class.confusions(raw), raw.class_names)
        class_tables = [*_class_tables(classes), confusions]
    verdicts = [f"Raw probabilities: {record['verdict']}"]
    if "calibrator" in record:
        verdicts += [
            *paragraphs.calibrator(findings.fit),
            f"Calibrated probabilities: {record['calibrated_verdict']}",
        ]
    about_limits = paragraphs.OUT_OF_FOLD if findings.request.split else ""
    return render_page(
        "audit/reports/templates/audit.html",
        _plots(findings, classes),
        reword=reword,
        name=f"Audit of {PurePath(raw.name).name}",
        provenance=provenance,
        banner=banners.of_audit(record),
        limits=display.limits_table(record) if "limits" in record else None,
        limits_note=about_limits if "limits" in record else _NO_LIMITS,
        steps=list(_next_steps(record)),
        warnings=record["warnings"],
        verdicts=[*verdicts, *record["notes"]],
        groups=display.group_tables(record, raw.groups.column) if raw.groups else [],
        group_details={
            name: (
                [x[f"{prefix}verdict"] for prefix in display.stages_of(x)],
                display.metrics_table(x, level),
            )
            for name, x in record.get("groups", {}).items()
            if x["num_examples"]
        },
        decisions=list(paragraphs.decisions(findings)),
        mistakes=_mistakes(*plots.stages_of(findings).popitem()),
        class_tables=class_tables,
        metrics=display.metrics_table(record, level),
        what_was_read=paragraphs.what_was_scored(findings),
    )


def _next_steps(record: Json) -> Iterator[str]:
    prefix = "calibrated_" if "calibrator" in record else ""
    outcome, failures = record[f"{prefix}miscalibrated"], record.get("failures", [])
    if failures:
        more = len(failures) - _MAX_FAILURES_SHOWN
        reasons = " ".join(failures[:_MAX_FAILURES_SHOWN])
        reasons += f" There are {more:,} more such failures." if more > 0 else ""
        yield f"Don't release the model until it meets its limits: {reasons}"
    if outcome is not False or not failures:  # which would be advice to use the model
        yield _main_step(record, outcome)
    outcomes = {name: x[f"{prefix}miscalibrated"] for name, x in record.get("groups", {}).items()}
    if failing := [name for name, outcome in outcomes.items() if outcome]:
        yield (
            f"Don't rely on the probabilities for {listed(failing)}. If the groups err in "
            "different ways, one calibrator can't serve them all: fit one on each group's own "
            "rows."
        )
    if unclear := [name for name, outcome in outcomes.items() if outcome is None]:
        yield f"Collect more labelled rows for {listed(unclear)} before you trust the model there."
    yield from paragraphs.sacrificed_by_cutoff(record)
    yield from paragraphs.sacrificed_by_sets(record)
    if record.get("warnings"):
        yield "Check the warnings below. If the file was misread, every result here is wrong."


def _main_step(record: Json, outcome: bool | None) -> str:
    if outcome is None:
        return (
            "Collect more labelled rows, and audit again. These can't rule out an error of "
            f"{100 * LARGE_ECE:.0f} percentage points."
        )
    if "calibrator" not in record:
        if not outcome:
            return (
                "Use the probabilities as they are, on data like this. Audit again when the data "
                "changes."
            )
        return (
            "Calibrate the model before anyone acts on its probabilities. That needs no "
            "retraining: run this audit again with `split` (or `validation=FILE`) and "
            "`calibrator='auto'`."
        )
    if not outcome:
        if record["miscalibrated"]:
            return (
                "Use the calibrated probabilities, not the raw ones. For the calibrator, "
                "`save_calibrator` (in Python, its save method) stores it, and calib-jax apply "
                "uses it on new predictions."
            )
        return "Use the probabilities on data like this, with or without the calibrator."
    key = "calibrated_positive_class_ece"
    ece = record[key if key in record else "calibrated_ece"]
    remedy = "Try `calibrator='auto'`."
    if "calibrator_reason" in record:
        remedy = "Fit it on more rows, or on rows more like the scored ones."
    if ece < _SMALL_ECE:
        return (
            f"Decide whether the remaining error matters: it is real, but averages only "
            f"{100 * ece:.1f} percentage points over all rows. {remedy}"
        )
    return f"This calibrator isn't enough. {remedy}"


def _plots(findings: Findings, classes: list[Json]) -> Iterator[plots.CaptionedPlot]:
    yield from plots.reliability(plots.stages_of(findings), findings.settings.num_bins)
    yield plots.error_against_coverage({"Raw": findings.raw})
    if len(classes) > 2 and "frequency" in classes[0]:
        yield plots.class_frequencies(classes)


def _class_tables(classes: list[Json]) -> list[Grid]:
    if len(classes) <= _MAX_CLASSES_SHOWN:
        return display.class_tables(classes)
    worst = sorted(classes, key=lambda x: np.nan_to_num(x["recall"], nan=2))[:_MAX_CLASSES_SHOWN]
    note = (
        f": the {_MAX_CLASSES_SHOWN} of {len(classes):,} with the lowest raw recall (`per_class` "
        "prints them all)"
    )
    return [table._replace(title=table.title + note) for table in display.class_tables(worst)]


def _mistakes(stage: str, predictions: Predictions) -> Grid:
    top, names = predictions.sample.top, np.array(predictions.class_names, object)
    wrong = np.flatnonzero(~top.correct)
    wrong = wrong[np.argsort(-top.confidence[wrong], kind="stable")[:_NUM_MISTAKES]]
    rows, columns = predictions.take(wrong), list[tuple[str, Any]]()
    if rows.has_classes:
        columns += [("True label", names[rows.labels]), ("Predicted", names[rows.predicted])]
    columns.append((f"{stage} confidence", [f"{x:.2%}" for x in top.confidence[wrong]]))
    columns += rows.columns.items()
    if rows.row_numbers is not None:
        columns.append(("Row", rows.row_numbers))
    if groups := rows.groups:
        columns.append((groups.column, [groups.names[code] for code in groups.codes]))
    header, cells = zip(*columns, strict=True)
    return Grid("", header, [list(map(str, row)) for row in zip(*cells, strict=True)])
