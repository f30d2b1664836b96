"""An audit as one page."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from calib_jax._utils.pages import render_page
from calib_jax._utils.storage import Json
from calib_jax.audit import by_class
from calib_jax.audit.findings import Findings
from calib_jax.audit.reports import advice, display, paragraphs, plots
from calib_jax.audit.reports.display import Grid
from calib_jax.predictions.record import Predictions

_NUM_MISTAKES = 15
_MAX_CLASSES_SHOWN = 20


def render(findings: Findings, reword: Callable[[str], str] = str) -> bytes:
    """`reword` is applied to each sentence, and never to a table."""
    record, raw, level = findings.record, findings.raw, findings.settings.level
    classes, class_tables = list[Json](), []
    if raw.has_classes:
        classes = record.get("per_class") or by_class.per_class(
            raw, findings.calibrated, findings.settings.num_bins, None
        )
        confusions = display.confusion_table(record | by_class.confusions(raw), raw.class_names)
        class_tables = [*_class_tables(classes), confusions]
    verdicts = [f"Raw probabilities: {record['verdict']}"]
    if "calibrator" in record:
        verdicts += [
            *paragraphs.calibrator(findings),
            f"Calibrated probabilities: {record['calibrated_verdict']}",
        ]
    final = record.get("calibrated_miscalibrated", record["miscalibrated"])
    return render_page(
        "audit/reports/templates/audit.html",
        _plots(findings, classes),
        reword=reword,
        name=f"Audit of {PurePath(raw.name).name}",
        outcome={True: "bad", False: "good", None: "unclear"}[final],
        headline=advice.headline(record),
        meaning=advice.meaning(record),
        steps=list(advice.next_steps(record)),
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
