"""An audit's results as tables, for the terminal and the page alike."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed, printable
from calib_jax.audit import gates
from calib_jax.audit.served import ANSWER_METRICS
from calib_jax.metrics.definitions import AUDIT_METRICS, METRICS, RUN_METRICS
from calib_jax.predictions.record import Predictions

STAGES = {"": "Raw", "calibrated_": "Calibrated"}  # by the prefix of their keys
OUTCOMES = {True: "Miscalibrated", False: "None found", None: "Too few rows"}
RESULTS = {True: "Pass", False: "Fail"}
MAX_CLASSES_IN_A_MATRIX = 12

_SHOWN = ("accuracy", "mean_confidence", *(x.name for x in (*RUN_METRICS, *AUDIT_METRICS)))
_TITLES = {name: METRICS[name].title for name in _SHOWN}
_COUNTS = {
    "num_examples": "Rows",
    "num_predicted": "Predicted",
    "effective_num_examples": "Effective rows",
}
_BY_CLASS = (
    *("num_examples", "recall", "num_predicted", "precision", "mean_confidence", "ece"),
    *("classwise_ece", "frequency", "mean_probability", "coverage", "accepted_error"),
)
_DECISIONS_BY_GROUP = (
    *("sensitivity", "specificity", "precision", "coverage", "accepted_error"),
    *("set_coverage", "set_size"),
)


class Grid(NamedTuple):
    """A table of text. Its first column holds names, and the others numbers.

    Attributes:
      intervals: the columns that a page folds into the one before, so that it fits a phone.
      is_matrix: whether its rows must stay side by side even there.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    intervals: Sequence[int] = ()
    is_matrix: bool = False

    def __str__(self) -> str:
        alignment = ["left", *["right"] * (len(self.header) - 1)]
        rows = [list(map(printable, row)) for row in self.rows]
        header = list(map(printable, self.header))
        table = tabulate(rows, header, disable_numparse=True, colalign=alignment if rows else None)
        return f"{printable(self.title)}:\n{table}" if self.title else table


def with_interval(record: Json, name: str, prefix: str = "") -> str:
    """Such as "4.10% (3.20% to 5.00%)"."""
    key = prefix + name
    if math.isnan(record.get(key, math.nan)):
        return "n/a"
    return f"{METRICS[name].format(record[key])} ({_range(name, record[f'{key}_interval'])})"


def what_was_read(predictions: Predictions) -> list[str]:
    content = "each with a confidence and whether it was right"
    if predictions.has_classes:
        content = f"{len(predictions.class_names):,} classes: {listed(predictions.class_names)}"
    return [
        f"{predictions.name}: {len(predictions.labels):,} rows, {content}",
        " ".join(predictions.reading.remarks),
    ]


def stages_of(record: Json) -> dict[str, str]:
    return {prefix: title for prefix, title in STAGES.items() if f"{prefix}verdict" in record}


def metrics_table(record: Json, level: float) -> Grid:
    stages = stages_of(record)
    header = [cell for title in stages.values() for cell in (title, f"{100 * level:g}% interval")]

    def cells(name: str, prefix: str) -> list[str]:
        if (key := prefix + name) not in record:
            return ["", ""]
        return [METRICS[name].format(record[key]), _range(name, record[f"{key}_interval"])]

    rows = [
        [title, *(cell for prefix in stages for cell in cells(name, prefix))]
        for name, title in _TITLES.items()
        if name in record
    ]
    floors = ([f"{record[prefix + 'noise_floor']:.2%}", ""] for prefix in stages)
    rows.append(["ECE's noise floor", *(cell for pair in floors for cell in pair)])
    return Grid("", ["", *header], rows, intervals=(2, 4)[: len(stages)])


def limits_table(record: Json) -> Grid:
    rows = []
    for limit in record["limits"]:
        key, group = limit["metric"], limit["worst_group"]
        title = stage_title(key, record)
        title += "" if group is None else f" in every group (the worst is {group!r})"
        value, bound = gates.formatted(key, limit["value"], limit["limit"])
        side = "at most" if limit["side"] == "above" else "at least"
        rows.append([title, f"{side} {bound}", value, RESULTS[limit["passed"]]])
    return Grid("", ["Result", "Limit", "Value", ""], rows)


def stage_title(key: str, record: Json) -> str:
    """Such as "Calibrated ECE". A result that has no title keeps its key."""
    if not (metric := gates.metric_of(key)):
        return key
    if key.startswith("calibrated_"):
        return f"Calibrated {in_a_sentence(metric.title)}"
    return f"Raw {in_a_sentence(metric.title)}" if f"calibrated_{key}" in record else metric.title


def in_a_sentence(title: str) -> str:
    """Without its first capital, unless it begins with an acronym or a name."""
    word = title.split()[0]
    return title[0].lower() + title[1:] if word[1:].islower() and word != "Brier" else title


def group_tables(record: Json, column: str) -> list[Grid]:
    """The main results of each group. With two classes, the ECE is the positive class's."""
    groups, tables = record["groups"], []
    ece, floor = "ece", "noise_floor"
    if "positive_class_noise_floor" in record:
        ece, floor = "positive_class_ece", "positive_class_noise_floor"
    sizes = [name for name in ("num_examples", "effective_num_examples") if name in record]
    for prefix, stage in stages_of(record).items():
        rows = [
            [
                name,
                OUTCOMES[results[f"{prefix}miscalibrated"]],
                *(_cell(size, results.get(size, 0)) for size in sizes),
                _cell("accuracy", results.get(f"{prefix}accuracy", math.nan)),
                with_interval(results, ece, prefix),
                _cell("ece", results.get(prefix + floor, math.nan)),
            ]
            for name, results in groups.items()
        ]
        header = [column, "Verdict", *map(_title, sizes), "Accuracy", _title(ece), "Noise floor"]
        tables.append(Grid(f"{stage}, by group", header, rows))
    if names := [name for name in _DECISIONS_BY_GROUP if name in record]:
        rows = [
            [key, *(_cell(x, results.get(x, math.nan)) for x in names)]
            for key, results in groups.items()
        ]
        title = "Decisions by group, where no guarantee applies"
        tables.append(Grid(title, [column, *map(_title, names)], rows))
    return tables


def class_tables(classes: Sequence[Json]) -> list[Grid]:
    """Returns a per-class table of the raw results, and another of any calibrated results."""
    tables = []
    for prefix, stage in STAGES.items():
        if names := [name for name in _BY_CLASS if prefix + name in classes[0]]:
            rows = [
                [row["class"], *(_cell(name, row[prefix + name]) for name in names)]
                for row in classes
            ]
            header = ["Class", *(f"{stage} recall" if x == "recall" else _title(x) for x in names)]
            tables.append(Grid(f"{stage}, by class", header, rows))
    return tables


def confusion_table(record: Json, class_names: Sequence[str]) -> Grid:
    """The whole matrix for a few classes, and the most frequent mistakes for many."""

    def count(value: float) -> str:
        return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.3g}"

    weighted = " of weighted rows" if "effective_num_examples" in record else ""
    if len(class_names) > MAX_CLASSES_IN_A_MATRIX:
        rows = [[x["true"], x["predicted"], count(x["count"])] for x in record["confusions"]]
        title = f"The most frequent raw mistakes{weighted}"
        return Grid(title, ["True class", "Predicted", "Rows"], rows)
    rows = [
        [name, *map(count, row)]
        for name, row in zip(class_names, record["confusion_matrix"], strict=True)
    ]
    title = f"Raw confusion matrix{weighted}, with a column for each predicted class"
    return Grid(title, ["True class", *class_names], rows, is_matrix=True)


def comparison_tables(record: Json, level: float) -> list[Grid]:
    """What would be served comes first."""
    header = ["", "A", "B", "A - B", f"{100 * level:g}% interval", "p"]

    def row(name: str, test: Json) -> list[str]:
        values = [METRICS[name].format(test[key]) for key in ("a", "b", "difference")]
        p_text = _p_text(test["p_value"]) + ("*" if test["p_value"] <= 1 - level else " ")
        return [METRICS[name].title, *values, _range(name, (test["low"], test["high"])), p_text]

    stages = {
        "The final answers": ("", ANSWER_METRICS),
        "Calibrated probabilities": ("calibrated_", _TITLES),
        "Raw probabilities": ("", _TITLES),
    }
    return [
        Grid(title, header, rows, intervals=(4,))
        for title, (prefix, names) in stages.items()
        if (rows := [row(name, record[prefix + name]) for name in names if prefix + name in record])
    ]


def regressions_table(record: Json) -> Grid:
    rows = []
    for limit in record["limits"]:
        metric = METRICS[(key := limit["metric"]).removeprefix("calibrated_")]
        values = [metric.format(limit[model]) for model in "ab"]
        rows.append([stage_title(key, record), *values, RESULTS[limit["passed"]]])
    return Grid("", ["B must not be clearly worse in", "A", "B", ""], rows)


def _range(name: str, ends: Sequence[float]) -> str:
    if any(map(math.isinf, ends)):
        return "too few rows"
    return " to ".join(METRICS[name].format(end) for end in ends)


def _title(name: str) -> str:
    return _COUNTS.get(name) or METRICS[name].title


def _cell(name: str, value: Any) -> str:
    return f"{value:,.0f}" if name in _COUNTS else METRICS[name].format(value)


def _p_text(p_value: float) -> str:
    if math.isnan(p_value):
        return "n/a"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
