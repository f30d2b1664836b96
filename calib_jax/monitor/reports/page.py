"""The monitor's results as one page, with plots over time."""

from collections.abc import Callable, Iterator
from pathlib import PurePath

import numpy as np
from matplotlib import dates
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from calib_jax._utils.pages import new_figure, render_page
from calib_jax._utils.provenance import Provenance
from calib_jax.audit.reports.banners import Banner
from calib_jax.monitor.findings import Findings
from calib_jax.monitor.reports import text

# Each plot's caption, its label, and its curves' labels by their keys.
_PLOTS = (
    (
        "The accuracy. The estimate needs no labels, and can be wrong. The dashed line is the "
        "reference's.",
        "Accuracy",
        {"estimated_accuracy": "Estimated", "accuracy": "On the labelled rows"},
    ),
    (
        "How far each period is from the reference. Periods that have drifted are marked in red.",
        "Size of the drift",
        {"drift_size": ""},
    ),
    (
        "The rows that the rule didn't answer, or flagged. A dashed line is the reference's.",
        "Fraction of the rows",
        {"ask_a_person": "Went to a person", "unfamiliar": "Unfamiliar"},
    ),
)


def render(findings: Findings, provenance: Provenance, reword: Callable[[str], str] = str) -> bytes:
    record = findings.record
    status = "Alarm: the data has changed" if record["drift"] else "No alarm"
    banner = Banner(
        outcome="bad" if findings.has_alarm else "good",
        headline=text.headline(record),
        meaning=" ".join([*text.meaning(record), *text.guarantee(record)]),
        status="Alarm: the guarantee is broken" if record["guarantee_broken"] else status,
    )
    return render_page(
        "monitor/reports/templates/monitor.html",
        _plots(findings),
        reword=reword,
        name=f"Monitoring of {PurePath(findings.name).name}",
        provenance=provenance,
        banner=banner,
        warnings=record["warnings"],
        periods=text.table(record),
        legend=text.LEGEND,
        what_was_read=findings.remarks,
    )


def _plots(findings: Findings) -> Iterator[tuple[str, Figure]]:
    record, starts = findings.record, findings.starts
    if starts is None or len(starts) < 2:
        return
    has_drifted = np.array([period["drift"] for period in record["periods"]])
    for caption, title, curves in _PLOTS:
        figure, (ax,) = new_figure(1, width=4.8, height=3.4)
        for key, label in curves.items():
            values = np.array([period[key] for period in record["periods"]], float)
            if np.isnan(values).all():
                continue
            style = "o" if key == "accuracy" else ".-"
            (line,) = ax.plot(starts, values, style, markersize=3, linewidth=1, label=label)
            if key == "drift_size":
                ax.plot(starts[has_drifted], values[has_drifted], "o", color="#c62828", ms=4)
            usual = record["reference"].get(key.removeprefix("estimated_"))
            if usual is not None and key != "accuracy":
                ax.axhline(usual, color=line.get_color(), linestyle="--", linewidth=1)
        if not ax.lines:
            continue
        if "accuracy" not in curves:
            ax.set_ylim(0, max(ax.get_ylim()[1], 0.1))
        if any(curves.values()):
            figure.legend(loc="outside upper center", ncols=2, frameon=False)
        locator = dates.AutoDateLocator(minticks=2, maxticks=7)
        ax.xaxis.set_major_locator(
            locator if starts.dtype.kind == "M" else MaxNLocator(integer=True)
        )
        if starts.dtype.kind == "M":
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.set_ylabel(title)
        yield caption, figure
