"""`compare --report`: a comparison of two models as one page."""

from collections.abc import Iterator

from calib_jax._utils.pages import render_page
from calib_jax._utils.storage import Json
from calib_jax.audit.reports import display, plots
from calib_jax.audit.request import Settings
from calib_jax.metrics.definitions import METRICS
from calib_jax.predictions.record import Predictions

_QUESTIONS = {
    "accuracy": "is right more often",
    "roc_auc": "tells the two classes apart better",
    "ece": "has confidences that are closer to the truth",
    "positive_class_ece": "has probabilities of the positive class that are closer to the truth",
    "negative_log_likelihood": "has better probabilities overall",
}


def render(
    a: Predictions,
    b: Predictions,
    record: Json,
    settings: Settings,
    what_was_read: list[str],
    footnote: str,
) -> bytes:
    wins = list(_wins(record, settings.level))
    winners = sorted({winner for winner, _ in wins})
    headline = (
        f"Model {winners[0]} is better than the other."
        if len(winners) == 1
        else "Each model is better in some way."
    )
    if not winners:
        headline = (
            f"These {record['num_examples']:,} examples show no clear difference between the "
            "models."
        )

    def figures() -> Iterator[plots.Picture]:
        yield from plots.reliability({"Model A": a, "Model B": b}, settings.num_bins)
        yield plots.error_against_coverage({"Model A": a, "Model B": b})

    return render_page(
        "audit/reports/templates/comparison.html",
        figures(),
        name="Comparison of two models",
        outcome="good" if len(winners) == 1 else "unclear",
        headline=headline,
        meaning=f"A is {a.name}, and B is {b.name}.",
        steps=[sentence for _, sentence in wins],
        metrics=display.comparison_table(record, settings.level),
        footnote=footnote,
        what_was_read=what_was_read,
    )


def _wins(record: Json, level: float) -> Iterator[tuple[str, str]]:
    """The main differences that remain significant, allowing for how many are looked at."""
    asked = [
        (prefix, name)
        for prefix in display.STAGES
        for name in _QUESTIONS
        if prefix + name in record
    ]
    for prefix, name in asked:
        comparison, metric = record[prefix + name], METRICS[name]
        if comparison["p_value"] * len(asked) <= 1 - level:
            winner = "A" if (comparison["difference"] > 0) == metric.higher_is_better else "B"
            values = " against ".join(
                metric.format(comparison[x]) for x in ("ab" if winner == "A" else "ba")
            )
            yield (
                winner,
                f"Model {winner} {_QUESTIONS[name]} ({display.STAGES[prefix].lower()} "
                f"{metric.title}: {values}).",
            )
