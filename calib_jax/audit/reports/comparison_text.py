"""A comparison's results in sentences, for the terminal and the page alike."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from calib_jax._utils.storage import Json
from calib_jax.audit import regressions
from calib_jax.audit.comparison import Comparison
from calib_jax.audit.reports import display, paragraphs
from calib_jax.audit.reports.banners import Banner
from calib_jax.audit.reports.paragraphs import Lines, joined
from calib_jax.metrics.definitions import METRICS

_QUESTIONS = {
    "accuracy": "is right more often",
    "roc_auc": "tells the two classes apart better",
    "coverage": "answers more rows without a person",
    "accepted_error": "makes fewer errors in the rows that it answers",
    "sensitivity": "finds more of the positive rows",
    "specificity": "raises fewer false alarms",
    "negative_log_likelihood": "has better probabilities overall",
    "ece": "has confidences that are closer to the truth",
    "positive_class_ece": "has probabilities of the positive class that are closer to the truth",
}
# A model that always gives the classes' frequencies has an ECE of 0.
_CALIBRATION_ERRORS = ("ece", "positive_class_ece")


class _Win(NamedTuple):
    model: str
    metric: str
    sentence: str


def as_text(comparison: Comparison, reword: Callable[[str], str] = str) -> str:
    record, found = comparison.record, banner(comparison)
    blocks: list[Lines | display.Grid] = [
        what_was_compared(comparison),
        *display.comparison_tables(record, comparison.settings.level),
        [footnote(comparison)],
        [found.headline, found.meaning, *findings(comparison)],
    ]
    blocks += [display.regressions_table(record)] if "limits" in record else []
    return joined(blocks, reword)


def results(comparison: Comparison) -> Json:
    return comparison.record | {"verdict": banner(comparison).headline}


def banner(comparison: Comparison) -> Banner:
    record, is_calibrated = comparison.record, bool(comparison.outcome.fits[0].calibrator)
    fixable = (*_CALIBRATION_ERRORS, *(() if is_calibrated else ["negative_log_likelihood"]))
    wins = _wins(record, comparison.settings.level)
    winners = {win.model for win in wins}
    better = {win.model for win in wins if win.metric not in fixable}
    if not winners:
        headline = f"These {record['num_examples']:,} examples show no clear difference."
    elif len(winners) == 2:
        headline = "Each model is better in some way."
    elif better:
        headline = f"Model {wins[0].model} is better."
    elif is_calibrated:
        headline = f"Model {wins[0].model} is better calibrated, but not clearly better otherwise."
    else:
        headline = (
            "Neither model is clearly right more often. Model "
            f"{wins[0].model}'s raw probabilities are closer to the truth, but calibration may "
            "remove that difference."
        )
    meaning = "A is {.name}, and B is {.name}. ".format(*comparison.all_rows)
    if is_calibrated:
        meaning += "Each is judged as it would be served, with a calibrator of its own."
    else:
        meaning += "These are their raw scores. To calibrate each, give `validation` or `split`."
    if "limits" in record:
        outcome = "bad" if "A" in winners or record["warnings"] else "good"
        return Banner(outcome, headline, meaning).with_limits(record["limits"])
    return Banner("good" if winners == better == {"B"} else "unclear", headline, meaning)


def findings(comparison: Comparison) -> Iterator[str]:
    """The clear differences, and how large a regression a passed limit could have missed."""
    record = comparison.record
    yield from (win.sentence for win in _wins(record, comparison.settings.level))
    for key in (limit["metric"] for limit in record.get("limits", ()) if limit["passed"]):
        metric = METRICS[key.removeprefix("calibrated_")]
        loss = record[key]["high"] if metric.higher_is_better else -record[key]["low"]
        if math.isfinite(loss) and loss > 1e-9:
            amount = metric.format(loss).replace("%", " percentage points")
            title = display.in_a_sentence(display.stage_title(key, record))
            yield f"These rows can't rule out that B's {title} is worse by up to {amount}."


def what_was_compared(comparison: Comparison) -> Lines:
    lines, fits = [], comparison.outcome.fits
    for name, rows, fit in zip("AB", comparison.all_rows, fits, strict=True):
        first, *others = display.what_was_read(rows)
        lines += [f"{name}: {first}", *others]
        lines += (
            paragraphs.calibrator(fit) if fit.calibrator and not comparison.request.split else []
        )
    if comparison.request.split:
        kind = comparison.request.calibrator or fits[0].rule.calibrator.kind
        lines.append(
            f"Calibrator: {kind}. Every row is scored out of fold, by a rule that was fitted on "
            "other rows, and the results are means over several rounds of folds."
        )
    if (prior := fits[0].prior) and not prior.is_of_scored_rows:
        lines.append("Every result weights the rows so that the classes occur as `prior` says.")
    if any(fit.remaining for fit in fits):
        lines.append(
            "A run with no calibration split fits its sets and cut-off on test rows, so the "
            "answers are scored on the other rows."
        )
    return lines


def footnote(comparison: Comparison) -> str:
    return (
        f"* differs by more than the noise of these {comparison.record['num_examples']:,} "
        "examples. Each row is a test of its own, and none counts the noise between training runs."
    )


def _wins(record: Json, level: float) -> list[_Win]:
    """The main differences in what would be served, allowing for how many are looked at."""
    asked = {
        name: key for name, key in regressions.served_keys(record).items() if name in _QUESTIONS
    }
    # A limit shares its level with fewer tests, and the verdict must not deny what it found.
    limits, wins = [limit["metric"] for limit in record.get("limits", ())], []
    for name, key in regressions.served_keys(record).items():
        counts = [len(keys) for keys in (asked.values(), limits) if key in keys]
        if counts and (model := regressions.better_model(key, record[key], level, min(counts))):
            order = "ab" if model == "A" else "ba"
            values = " against ".join(METRICS[name].format(record[key][x]) for x in order)
            title = display.in_a_sentence(display.stage_title(key, record))
            claim = _QUESTIONS.get(name, "scores better")
            wins.append(_Win(model, name, f"Model {model} {claim} ({title}: {values})."))
    return wins
