"""A comparison of two models as one page."""

from collections.abc import Callable, Iterator

from calib_jax._utils.pages import render_page
from calib_jax._utils.provenance import Provenance
from calib_jax.audit.comparison import Comparison
from calib_jax.audit.reports import comparison_text, display, plots

_NO_LIMITS = "No limit was set. For a pass or a fail, give `fail_if_worse`."


def render(
    comparison: Comparison, provenance: Provenance, reword: Callable[[str], str] = str
) -> bytes:
    record, settings = comparison.record, comparison.settings
    stage = "calibrated" if comparison.outcome.fits[0].calibrator else "raw"
    served = dict(
        zip((f"Model {x}, {stage}" for x in "AB"), comparison.outcome.served, strict=True)
    )

    def draw() -> Iterator[plots.CaptionedPlot]:
        yield from plots.reliability(served, settings.num_bins)
        yield plots.error_against_coverage(served)

    return render_page(
        "audit/reports/templates/comparison.html",
        draw(),
        name="Comparison of two models",
        provenance=provenance,
        banner=comparison_text.banner(comparison),
        limits=display.regressions_table(record) if "limits" in record else None,
        limits_note=" ".join(record["failures"]) if "limits" in record else _NO_LIMITS,
        steps=list(comparison_text.findings(comparison)),
        warnings=record["warnings"],
        metrics=display.comparison_tables(record, settings.level),
        has_rounds=bool(comparison.request.split),
        footnote=comparison_text.footnote(comparison),
        what_was_read=comparison_text.what_was_compared(comparison),
        reword=reword,
    )
