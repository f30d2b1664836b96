"""A comparison of two models as one page."""

from collections.abc import Callable, Iterator

from calib_jax._utils.origins import Origin
from calib_jax._utils.pages import render_page
from calib_jax._utils.storage import Json
from calib_jax.audit.comparison import Comparison
from calib_jax.audit.reports import comparison_text, display, plots
from calib_jax.audit.reports.banners import Banner
from calib_jax.metrics.definitions import METRICS

_QUESTIONS = {
    "accuracy": "is right more often",
    "roc_auc": "tells the two classes apart better",
    "ece": "has confidences that are closer to the truth",
    "positive_class_ece": "has probabilities of the positive class that are closer to the truth",
    "negative_log_likelihood": "has better probabilities overall",
}


def render(comparison: Comparison, origin: Origin, reword: Callable[[str], str] = str) -> bytes:
    a, b, record, settings = comparison.a, comparison.b, comparison.record, comparison.settings
    wins = list(_wins(record, settings.level))
    winners = sorted({winner for winner, _ in wins})
    if len(winners) == 1:
        headline = f"Model {winners[0]} is better than the other."
    elif winners:
        headline = "Each model is better in some way."
    else:
        headline = f"These {len(a.labels):,} examples show no clear difference between the models."

    outcome = "good" if len(winners) == 1 else "unclear"

    def draw() -> Iterator[plots.CaptionedPlot]:
        yield from plots.reliability({"Model A": a, "Model B": b}, settings.num_bins)
        yield plots.error_against_coverage({"Model A": a, "Model B": b})

    return render_page(
        "audit/reports/templates/comparison.html",
        draw(),
        name="Comparison of two models",
        origin=origin,
        banner=Banner(outcome, headline, f"A is {a.name}, and B is {b.name}."),
        steps=[sentence for _, sentence in wins],
        metrics=display.comparison_table(record, settings.level),
        footnote=comparison_text.footnote(comparison),
        what_was_read=[*comparison_text.what_was_compared(comparison), *comparison.warnings],
        reword=reword,
    )


def _wins(record: Json, level: float) -> Iterator[tuple[str, str]]:
    """The main differences that remain significant, allowing for how many are looked at."""
    asked = [(prefix, name) for prefix in display.STAGES for name in _QUESTIONS]
    asked = [(prefix, name) for prefix, name in asked if prefix + name in record]
    for prefix, name in asked:
        comparison, metric = record[prefix + name], METRICS[name]
        if comparison["p_value"] * len(asked) <= 1 - level:
            winner = "A" if (comparison["difference"] > 0) == metric.higher_is_better else "B"
            order = "ab" if winner == "A" else "ba"
            values = " against ".join(metric.format(comparison[x]) for x in order)
            evidence = f"{display.STAGES[prefix].lower()} {metric.title}: {values}"
            yield winner, f"Model {winner} {_QUESTIONS[name]} ({evidence})."
