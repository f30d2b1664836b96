"""Gives a table's columns their meaning, from the header and the flags."""

import dataclasses
import fnmatch
import itertools
import math
import re
from collections.abc import Sequence

from calib_jax.audit.labels import canonical, loosely
from calib_jax.audit.saved import ReadOptions, listed
from calib_jax.errors import InputError

# Names are compared without case, spaces or punctuation. An earlier group outranks a later one.
_LABEL = (
    "truelabel ytrue ytest trueclass groundtruth actual actuallabel truth true gt",
    "label labels target targets y class",
)
_PREDICTION = (
    "predlabel predictedlabel predictedclass predclass prediction predicted pred preds ypred yhat",
)
_CONFIDENCE = ("confidence confidences conf maxprob topprob maxprobability",)
_ONE_PROBABILITY = ("probability prob probs proba p yprob yproba score yscore predprob",)
_ONE_LOGIT = ("logit logits",)
_BY_CLASS = {
    "logits": "logits|logit",
    "probs": r"probabilities|probability|probas|proba|probs|prob|p(?=[\s_.]*\d+$)",
    "one-hot": r"labels|label|target|true|y",
}

ByClass = dict[str, int]  # a column for each class name


class NoLabelColumn(InputError):
    """The line is no header at all."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """Positions of columns. `scores` has "logits", "probs" or both; else there is a `confidence`.

    A single score column is the positive class's, and its name is "" unless the header gives one.
    """

    label: int | ByClass
    scores: dict[str, ByClass]
    prediction: int | None = None
    confidence: int | None = None


def layout_of(header: Sequence[str], options: ReadOptions) -> Layout:
    label = _one(header, _LABEL, options.label_column, "--label_column", NoLabelColumn)
    one_hot = _by_prefix(header, "one-hot") if label is None else {}
    classes = [_by_prefix(header, form).keys() for form in ("logits", "probs")] if one_hot else []
    is_one_hot = len(one_hot) > 1 and (all(map(str.isdigit, one_hot)) or one_hot.keys() in classes)
    if label is None and not is_one_hot:
        raise NoLabelColumn(f"has no label column among {listed(header)}. Give --label_column.")
    labels = one_hot if label is None else label
    scores = _named_scores(header, options)
    if scores:
        return Layout(labels, scores)
    if not options.confidence_column:
        found = {form: _by_prefix(header, form) for form in ("logits", "probs")}
        scores = {form: x for form, x in found.items() if x and options.kind in (None, form)}
    if any(len(columns) > 1 for columns in scores.values()):
        return Layout(labels, {form: x for form, x in scores.items() if len(x) > 1})
    prediction = _one(header, _PREDICTION, options.prediction_column, "--prediction_column")
    confidence = _one(header, _CONFIDENCE, options.confidence_column, "--confidence_column")
    if prediction is None:  # beside "true_label", a plain "label" is the model's
        others = ["" if index == label else name for index, name in enumerate(header)]
        prediction = _one(others, ("label class",), None, "--prediction_column")
    if prediction is not None and confidence is not None:
        return Layout(labels, {}, prediction, confidence)
    for form, names, flag in (
        ("logits", _ONE_LOGIT, "--logit_columns"),
        ("probs", _ONE_PROBABILITY, "--prob_columns"),
    ):
        is_wanted = options.kind in (None, form) and not options.confidence_column
        if is_wanted and (column := _one(header, names, None, flag)) is not None:
            scores.setdefault(form, {"": column})
    if not scores:
        raise InputError(
            f"has no predictions among {listed(header)}. It needs logit_* or prob_* columns, a "
            "predicted label with a confidence, or one probability for two classes. Name them with "
            "--logit_columns, --prob_columns, or --prediction_column and --confidence_column."
        )
    return Layout(labels, scores, prediction)


def is_percentage(name: str) -> bool:
    return "%" in name


def _squeezed(name: str) -> str:
    return loosely(name).replace("_", "")


def _one(
    header: Sequence[str],
    groups: Sequence[str],
    given: str | None,
    flag: str,
    missing: type[InputError] = InputError,
) -> int | None:
    if given is not None and header.count(given) == 1:
        return header.index(given)
    for names in [group.split() for group in groups] if given is None else [[_squeezed(given)]]:
        matches = [index for index, name in enumerate(header) if _squeezed(name) in names]
        if len(matches) > 1:
            rivals = listed([header[index] for index in matches])
            raise InputError(f"has columns {rivals}, and any might be meant. Choose with {flag}.")
        if matches:
            return matches[0]
    if given is not None:
        raise missing(f"has no column {given!r} for {flag}, only {listed(header)}.")
    return None


def _class_of(name: str, kind: str) -> str | None:
    """The class in a name like `prob_3`, `Prob 3`, `prob3`, `prob[3]` or `prob_cat`."""
    name = re.sub(r"[\s_]*[(\[]?%[)\]]?$", "", name)
    suffix = r"[\s_]*[(\[](.+)[)\]]|(?:[\s_.:]+|-|(?=\d))(.+)"
    match = re.fullmatch(rf"[#\s]*(?:{_BY_CLASS[kind]})(?:{suffix})", name, re.IGNORECASE)
    if not match:
        return None
    return canonical(re.sub(r"(?i)^class[\s_]*(?=\d+$)", "", (match[1] or match[2]).strip()))


def _by_prefix(header: Sequence[str], kind: str) -> ByClass:
    """The columns of this kind, in class order."""
    pairs = [(found, i) for i, name in enumerate(header) if (found := _class_of(name, kind))]
    numbers = [name.lstrip("-").isdecimal() for name, _ in pairs]
    if any(numbers) and not all(numbers):
        if kind != "one-hot":
            raise InputError(
                f"has numbered class columns and also {header[pairs[numbers.index(False)][1]]!r}. "
                "Rename it, or list the class columns with --logit_columns or --prob_columns."
            )
        pairs = list(itertools.compress(pairs, numbers))
    if any(numbers):
        pairs.sort(key=lambda pair: int(pair[0]))
    return _without_repeats(pairs, header)


def _named_scores(header: Sequence[str], options: ReadOptions) -> dict[str, ByClass]:
    """The columns that flags list, in that order; a pattern's matches go by their numbers."""
    scores = {}
    for form, flag, wanted in (
        ("logits", "--logit_columns", options.logit_columns),
        ("probs", "--prob_columns", options.prob_columns),
    ):
        columns: list[int] = []
        for pattern in wanted or ():
            matches = [
                i
                for i, name in enumerate(header)
                if fnmatch.fnmatchcase(name.casefold(), pattern.casefold())
            ]
            if "*" in pattern and matches:
                columns += sorted(
                    matches, key=lambda i: [*map(int, re.findall(r"\d+", header[i])), math.inf]
                )
            elif (column := _one(header, (), pattern, flag)) is not None:
                columns.append(column)
        if columns:
            plain = [""] if len(columns) == 1 else [header[i] for i in columns]
            found = [name for i in columns if (name := _class_of(header[i], form))]
            names = found if len(found) == len(columns) else plain
            scores[form] = _without_repeats(list(zip(names, columns, strict=True)), header)
    return scores


def _without_repeats(pairs: list[tuple[str, int]], header: Sequence[str]) -> ByClass:
    columns = dict(pairs)
    for name, index in pairs:
        if columns[name] != index:
            raise InputError(
                f"has two columns for class {name!r}: {header[index]!r} and "
                f"{header[columns[name]]!r}."
            )
    return columns
