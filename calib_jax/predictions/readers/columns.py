"""Decides the role of each column from its name and the flags, for every file format."""

import dataclasses
import fnmatch
import functools
import itertools
import re
from collections.abc import Collection, Sequence

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import identifiers
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.headers import (
    ColumnTypes,
    NotTheHeader,
    TableOptions,
    matching,
    squeezed,
)
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import name_key, tidied
from calib_jax.runs.prediction_files import COLUMN_PREFIX

# Names are compared without case, spaces or punctuation. An earlier group outranks a later one.
CERTAIN_LABELS = (
    "truelabel truelabels ytrue ytest trueclass groundtruth actual actuallabel truth true gt"
)
LABEL_NAMES = (CERTAIN_LABELS, "labels label targets target y class", "labelids")
_PREDICTION = (
    "predlabel predictedlabel predictedclass predclass prediction predicted pred preds ypred yhat",
    "predictions",
)
_CONFIDENCE = ("confidence confidences conf maxprob topprob maxprobability",)
_CORRECT = ("correct iscorrect wascorrect correctness isright wasright",)
_SCORES = {
    "logits": ("logits", "logit"),
    "probs": (
        "probs",
        "prob probability probabilities proba p yprob yproba predprob score yscore",
        "probas yprobs predprobs predproba ypredproba",
    ),
}
# These don't say whether they are logits or probabilities. One number a row is a probability.
_UNSPECIFIED = ("score scores yscore output outputs", *_PREDICTION)
_RANKED = ("indices index idx topk topkindices classes classnames classids", "labels")
FLAGS = {"logits": "--logit_columns", "probs": "--prob_columns"}
_PREFIXES = {
    "logits": "logits|logit",
    # tidymodels writes .pred_NAME for each class, and .pred_class for the prediction.
    "probs": r"probabilities|probability|probas|proba|probs|prob|p(?=[\s_.]*\d+$)"
    r"|\.pred(?!_class$)",
    "one-hot": r"labels|label|target|true|y",
}
_RANKED_PREFIXES = ("index|indices|idx", "class|label|labels|pred|prediction|top")
_NUMBERED_CLASS = re.compile(r"^class[\s_]*(?=\d+$)", re.IGNORECASE)
_OUTCOME_ADVICE = "If a column says only whether each prediction was right, rename it to 'correct'."

ByClass = dict[str, int]  # a column for each class name


class NoLabelColumn(NotTheHeader):
    """The row has no label column, so it is probably not the header."""


class _NoPredictions(InputError):
    pass


class NoSuchColumn(InputError):
    """A flag names a column that the file lacks."""


class _NoSuchLabelColumn(NoLabelColumn, NoSuchColumn):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Positions of columns.

    Attributes:
      labels: the column of true labels, or a one-hot column for each class; then any others whose
        names fit equally well. It is empty if the labels have a file of their own.
      scores: "logits", "probs" or both, by class name. A single column's class is "" unless its
        header gives one; it holds the positive class's score, or a list of every class's.
      ranked: columns that may say which class each score belongs to, row by row.
      verbatim: other columns whose text must be kept as it is, such as an ID with leading zeros.
      are_outcomes: whether `labels` says if each prediction was right, and not what was true.
    """

    labels: tuple[int | ByClass, ...]
    scores: dict[str, ByClass]
    prediction: int | None = None
    confidence: int | None = None
    ranked: tuple[int, ...] = ()
    verbatim: tuple[int, ...] = ()
    are_outcomes: bool = False

    @property
    def text_columns(self) -> list[int]:
        indices = (*self.labels, self.prediction, *self.ranked, *self.verbatim)
        return [index for index in indices if isinstance(index, int)]

    @property
    def number_columns(self) -> list[int]:
        indices = [index for by_class in self.scores.values() for index in by_class.values()]
        return indices or [index for index in [self.confidence] if index is not None]


def layout_of(header: Sequence[str], options: ReadOptions, wide: Collection[int] = ()) -> Layout:
    """Assigns roles to a header's columns. `wide` lists those that hold a list in each row."""
    _refuse_too_many_classes(header, options)
    flagged = {flag: matching(header, (), name) for flag, name in options.row_columns.items()}
    flagged["--id_column"] = matching(header, (), options.id_column)
    # Grouping by the predicted class is useful, so such a column keeps its own role too.
    roles = " ".join((*LABEL_NAMES, *_PREDICTION)).split()
    hidden = [
        i for matches in flagged.values() for i in matches if squeezed(header[i]) not in roles
    ]
    visible = _without(header, hidden)
    try:
        layout = _predictions_layout(visible, options, wide)
    except (NoLabelColumn, _NoPredictions) as error:
        if isinstance(error, NoSuchColumn) or not (found := _classless(visible, options, wide)):
            raise
        layout = found
    verbatim = {*flagged.get("--group_column", ()), *flagged.get("--cluster_column", ())}
    ids = identifiers.candidates(header, options.id_column)
    verbatim |= {*ids} if options.has_labels else {*range(len(header))}
    return dataclasses.replace(layout, verbatim=tuple(verbatim - {*layout.number_columns}))


def layout_of_table(table: Table, options: ReadOptions) -> Layout:
    wide = {index for index, column in enumerate(table.columns) if column.is_wide}
    try:
        return layout_of(table.header, options, wide)
    except InputError as error:
        raise type(error)(f"{table.path} {error}") from error


def table_options(options: ReadOptions) -> TableOptions:
    def column_types(header: Sequence[str]) -> ColumnTypes:
        layout = layout_of(header, options)
        return ColumnTypes(layout.text_columns, layout.number_columns)

    return TableOptions(
        column_types=column_types,
        are_column_names=lambda header: _are_column_names(header, options),
        formats="CSV, TSV, JSON, JSON Lines, Parquet, .xlsx or .npz",
        sheet_advice="Choose with --sheet.",
        sheet=options.sheet,
        limit_factor=options.limit_factor,
    )


def true_label_columns(header: Sequence[str], options: ReadOptions) -> tuple[int | ByClass, ...]:
    """As `Layout.labels`, for a table that needn't hold any predictions."""
    try:
        return _labels(header, header, options)
    except NoLabelColumn as error:
        if isinstance(error, NoSuchColumn) or not (correct := matching(header, _CORRECT)):
            raise
        return (correct[0],)


def is_outcome_column(name: str) -> bool:
    """Whether it says if each prediction was right."""
    return bool(matching([name], _CORRECT))


def tag_of(name: str) -> str:
    """The class that a column of ones and zeros is about, as in `label_cat` or just `cat`."""
    return _class_of(name, _PREFIXES["one-hot"]) or name


def score_flag(header: Sequence[str], class_name: str) -> str | None:
    """The flag that chooses this class's column of scores alone, if it has one."""
    for form, flag in FLAGS.items():
        for name, found in zip(header, _class_names(header, _PREFIXES[form]), strict=True):
            if name_key(found) == name_key(class_name):
                return f"{flag}={name!r}"
    return None


def named_by_flag(header: Sequence[str], name: str, flag: str) -> int:
    """In a run's own `.npz`, the manifest's columns have a prefix."""
    header = [x.removeprefix(COLUMN_PREFIX) for x in header]
    return _flagged(header, name, flag, NoSuchColumn)


def _refuse_too_many_classes(header: Sequence[str], options: ReadOptions) -> None:
    """From the names alone, since reading so many columns would take minutes."""
    if len(header) <= limits.limit("classes", options.limit_factor):
        return
    counts = [len(by_class) for by_class in _flagged_scores(header, options).values()] or [
        sum(map(bool, map(_class_pattern(_PREFIXES[form]).fullmatch, header))) for form in FLAGS
    ]
    limits.require_within("", "classes", max(counts), options.limit_factor)


def _predictions_layout(
    header: Sequence[str], options: ReadOptions, wide: Collection[int]
) -> Layout:
    scores = _flagged_scores(header, options)
    is_flagged, taken = bool(scores), [i for by_class in scores.values() for i in by_class.values()]
    needs_labels = options.has_labels and not options.labels
    labels = _labels(_without(header, taken), header, options) if needs_labels else ()
    is_a_confidence = len(taken) == 1 and taken[0] in matching(header, _CONFIDENCE)
    if is_a_confidence and labels and labels[0] in matching(header, _CORRECT):
        # Whatever flag names it, a confidence is not the probability of a class called "correct".
        return Layout(labels=labels, scores={}, confidence=taken[0], are_outcomes=True)
    free = _without(header, [*taken, *(x for x in labels[:1] if isinstance(x, int))])
    narrow = _without(free, wide)
    if not (scores or options.confidence_column):
        scores = _scores_of_every_class(free, options, wide)
    if scores:
        prediction = _first(narrow, _PREDICTION, options.prediction_column, "--prediction_column")
        confidence = _first(narrow, _CONFIDENCE, options.confidence_column, "--confidence_column")
        # `calib-jax predict` writes its own answer as "class", beside "confidence".
        own = matching(narrow, ("class",)) if confidence is not None and prediction is None else []
        return Layout(
            labels=tuple(label for label in labels if label not in own),
            scores=scores,
            prediction=own[0] if own else prediction,
            confidence=confidence,
            ranked=_ranked(free, next(iter(scores.values())), wide, is_flagged),
        )
    prediction = _one(narrow, _PREDICTION, options.prediction_column, "--prediction_column")
    confidence = _one(narrow, _CONFIDENCE, options.confidence_column, "--confidence_column")
    if prediction is None and len(labels) < 2:  # beside "true_label", "label" is the model's
        prediction = _one(narrow, ("label class",), None, "--prediction_column")
    is_top_label = prediction is not None and confidence is not None
    if not options.confidence_column:
        scores = _scores_of_one_class(narrow, options, must_be_clear=not is_top_label)
    ranked = _ranked(narrow, scores.get("probs", {}), (), False) if prediction is None else ()
    if ranked and not any(isinstance(label, dict) for label in labels):
        (confidence,) = scores["probs"].values()  # the top k classes, where k is 1
        return Layout(labels=labels, scores={}, prediction=ranked[0], confidence=confidence)
    if not (scores or is_top_label):
        raise _NoPredictions(_no_predictions(header, [free[i] for i in wide if free[i]]))
    labels = tuple(label for label in labels if label != prediction)
    return Layout(labels=labels, scores=scores, prediction=prediction, confidence=confidence)


def _classless(header: Sequence[str], options: ReadOptions, wide: Collection[int]) -> Layout | None:
    """For a table that lacks the true or the predicted labels, but has each row's confidence."""
    narrow = _without(header, wide)
    confidence = _one(narrow, _CONFIDENCE, options.confidence_column, "--confidence_column")
    if not options.has_labels or options.labels:
        return None if confidence is None else Layout(labels=(), scores={}, confidence=confidence)
    if not (correct := matching(narrow, _CORRECT)[:1]):
        return None
    scores = {}
    if confidence is None:
        scores = _flagged_scores(header, options) or _scores_of_every_class(header, options, wide)
    if confidence is None and not scores:
        raise InputError(
            f"has {header[correct[0]]!r}, but no confidence among {listed(header)}. Name the "
            "probability of each row's predicted label with --confidence_column."
        )
    return Layout(labels=(*correct,), scores=scores, confidence=confidence, are_outcomes=True)


def _are_column_names(header: Sequence[str], options: ReadOptions) -> bool:
    """Whether these include a label column or, in a file without labels, the predictions."""
    try:
        return bool(
            true_label_columns(header, options)
            if options.has_labels
            else layout_of(header, options)
        )
    except InputError:
        return False


def distinctive_parts(names: Sequence[str], split_numbers: bool = True) -> list[str]:
    """Without the words that all the names share: `score_cat` and `score_dog` give cat and dog."""
    word = r"[^\W\d_]+|\d+|." if split_numbers else r"[^\W_]+|."
    words = [re.findall(word, name, re.DOTALL) for name in names]

    def count_shared(lists: list[list[str]]) -> int:
        places = zip(*lists, strict=False)
        return len(list(itertools.takewhile(lambda place: len(set(place)) == 1, places)))

    start = count_shared(words)
    end = count_shared([parts[start:][::-1] for parts in words])
    return ["".join(parts[start : len(parts) - end]) for parts in words]


def _labels(
    free: Sequence[str], header: Sequence[str], options: ReadOptions
) -> tuple[int | ByClass, ...]:
    if options.label_column is not None:
        return (_flagged(free, options.label_column, "--label_column", _NoSuchLabelColumn),)
    named = _without(free, matching(free, (), options.prediction_column))
    if matches := matching(named, LABEL_NAMES):
        # "labels" is the name that the manual asks for, so no other silently outranks it.
        return tuple(dict.fromkeys([*matches, *matching(named, ("labels",))]))
    one_hot = _by_prefix(header, _PREFIXES["one-hot"], ignore_unnumbered=True)
    classes = [{*_class_names(header, _PREFIXES[form])} - {""} for form in FLAGS]
    classes = [{*tidied(list(names))} for names in classes]
    if len(one_hot) > 1 and (all(map(str.isdigit, one_hot)) or one_hot.keys() in classes):
        return (one_hot,)
    for names in classes:
        if len(names) > 1 and names <= {*header}:  # as in cat, dog, prob_cat and prob_dog
            return ({name: index for index, name in enumerate(header) if name in names},)
    raise NoLabelColumn(
        f"has no label column among {listed(header)}. Name the true classes with --label_column. "
        f"{_OUTCOME_ADVICE}"
    )


def _scores_of_every_class(
    header: Sequence[str], options: ReadOptions, wide: Collection[int]
) -> dict[str, ByClass]:
    lists = [name if index in wide else "" for index, name in enumerate(header)]
    clear = _without(lists, matching(lists, (" ".join(_UNSPECIFIED),)))
    scores = {}
    for form in [options.kind] if options.kind else FLAGS:
        if (column := _one(clear, _SCORES[form], None, FLAGS[form])) is not None:
            scores[form] = {"": column}
        elif len(by_class := _by_prefix(_without(header, wide), _PREFIXES[form])) > 1:
            scores[form] = by_class
    if options.kind and not scores:
        named = matching(clear, (" ".join([*_SCORES["logits"], *_SCORES["probs"]]),))
        others = [index for index in wide if lists[index] and index not in named]
        candidates = matching(lists, _UNSPECIFIED) or others
        if (column := _only(header, candidates, FLAGS[options.kind])) is not None:
            scores[options.kind] = {"": column}
    return scores


def _scores_of_one_class(
    header: Sequence[str], options: ReadOptions, must_be_clear: bool
) -> dict[str, ByClass]:
    scores, find = {}, _one if must_be_clear else _first
    for form in [options.kind] if options.kind else FLAGS:
        names = (*_SCORES[form], *_UNSPECIFIED[:1]) if options.kind else _SCORES[form]
        if by_class := _by_prefix(header, _PREFIXES[form]):
            scores[form] = by_class
        elif (column := find(header, names, None, FLAGS[form])) is not None:
            scores[form] = {"": column}
    return scores


def _no_predictions(header: Sequence[str], lists: Sequence[str]) -> str:
    if lists:
        return (
            f"doesn't say whether {listed(lists)} holds logits or probabilities. Give "
            "--kind=logits or --kind=probs, or name it with --logit_columns or --prob_columns."
        )
    return (
        f"has no predictions among {listed(header)}. It needs logits or probabilities for each "
        "class (as logit_* or prob_*), a predicted label with a confidence, or one probability for "
        "two classes. Name them with --logit_columns, --prob_columns, or --prediction_column and "
        f"--confidence_column. {_OUTCOME_ADVICE}"
    )


def _ranked(
    header: Sequence[str], scores: ByClass, wide: Collection[int], is_flagged: bool
) -> tuple[int, ...]:
    """Columns like `index_0` that go with `prob_0`, as in a list of the top k classes."""
    if "" in scores:
        lists = [name if index in wide else "" for index, name in enumerate(header)]
        return tuple(matching(lists, _RANKED)[:1]) if set(scores.values()) <= set(wide) else ()
    ranks = (
        tidied(distinctive_parts(list(scores))) if is_flagged and len(scores) > 1 else list(scores)
    )
    for prefix in _RANKED_PREFIXES if ranks and all(map(str.isdigit, ranks)) else ():
        by_rank = {_class_of(name, prefix): index for index, name in enumerate(header)}
        if set(ranks) <= by_rank.keys():
            return tuple(by_rank[rank] for rank in ranks)
    return ()


def _flagged_scores(header: Sequence[str], options: ReadOptions) -> dict[str, ByClass]:
    """The columns that flags list, in that order."""
    scores = {}
    for form, wanted in (("logits", options.logit_columns), ("probs", options.prob_columns)):
        columns = [i for pattern in wanted or () for i in _expanded(header, pattern, FLAGS[form])]
        if columns:
            plain = [""] if len(columns) == 1 else [header[i] for i in columns]
            class_names = [
                *filter(None, _class_names([header[i] for i in columns], _PREFIXES[form]))
            ]
            names = tidied(class_names) if len(class_names) == len(columns) else plain
            scores[form] = _without_repeats(names, columns, header)
    return scores


def _expanded(header: Sequence[str], pattern: str, flag: str) -> list[int]:
    """A pattern's matches keep the file's order, unless they differ only by a class number."""
    matches = [
        index
        for index, name in enumerate(header)
        if "*" in pattern and fnmatch.fnmatchcase(name.casefold(), pattern.casefold())
    ]
    if not matches:
        return [_flagged(header, pattern, flag, NoSuchColumn)]
    names = [header[index].casefold() for index in matches]
    leading = [re.match(r"-?\d{1,100}", part) for part in distinctive_parts(names)]
    numbers = [int(match[0]) for match in leading if match]
    # As in z2 and z10 for "z*", or in 0_cat and 1_dog; not as in B6 and B12 for "score_*".
    are_only_numbers = all(
        sum(map(str.isalpha, name)) == sum(map(str.isalpha, pattern)) for name in names
    )
    count_the_classes = any(
        sorted(numbers) == list(range(first, first + len(names))) for first in (0, 1)
    )
    if len(numbers) == len(names) and (are_only_numbers or count_the_classes):
        return [index for _, index in sorted(zip(numbers, matches, strict=True))]
    return matches


def _by_prefix(header: Sequence[str], prefix: str, ignore_unnumbered: bool = False) -> ByClass:
    """The columns whose names begin so: by class number, or else in the file's order."""
    found = _class_names(header, prefix)
    columns = [index for index, name in enumerate(found) if name]
    names = dict(zip(columns, tidied([found[index] for index in columns]), strict=True))
    if numbered := [index for index in columns if _is_integer(names[index])]:
        if len(numbered) < len(columns) and not ignore_unnumbered:
            other = next(index for index in columns if not _is_integer(names[index]))
            raise InputError(
                f"has numbered class columns and also {header[other]!r}. Rename it, or list the "
                "class columns with --logit_columns or --prob_columns."
            )
        columns = sorted(numbered, key=lambda index: (int(names[index]), names[index]))
    return _without_repeats([names[index] for index in columns], columns, header)


def _class_names(header: Sequence[str], prefix: str) -> list[str]:
    """Each column's class, or "". Two underscores in every name are the separator."""
    names = [_class_of(name, prefix) for name in header]
    if all(re.fullmatch(r"_[^_](.*[^_])?", name) for name in names if name):
        return [name[1:] for name in names]
    return names


def _class_of(name: str, prefix: str) -> str:
    """The class in a name like `prob_3`, `Prob 3`, `prob3`, `prob[3]` or `prob_cat`, or ""."""
    if name.endswith(("%", ")", "]")) and not re.search(r"[^\w\s]\s*\d+%$", name):
        name = re.sub(r"[\s_]*[(\[]?%[)\]]?$", "", name)  # but in "prob_<50%" it is the class's
    if not (match := _class_pattern(prefix).fullmatch(name)):
        return ""
    return _NUMBERED_CLASS.sub("", (match[1] or match[2]).strip())


@functools.cache
def _class_pattern(prefix: str) -> re.Pattern[str]:
    # A name may begin with underscores of its own, as __background__ does.
    separator = r"_(?=_++(?!\d+$)[^\s.:])|[\s_.:]+|-|(?=\d)"
    suffix = rf"[\s_]*[(\[](.+)[)\]]|(?:{separator})(.+)"
    return re.compile(rf"[#\s]*(?:{prefix})(?:{suffix})", re.IGNORECASE | re.DOTALL)


def _is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,100}", text))


def _without_repeats(names: Sequence[str], columns: list[int], header: Sequence[str]) -> ByClass:
    by_class = dict(zip(names, columns, strict=True))
    for name, index in zip(names, columns, strict=True):
        if by_class[name] != index:
            raise InputError(
                f"has two columns for class {name!r}: {header[index]!r} and "
                f"{header[by_class[name]]!r}."
            )
    return by_class


def _without(header: Sequence[str], columns: Collection[int]) -> list[str]:
    hidden = set(columns)
    return ["" if index in hidden else name for index, name in enumerate(header)]


def _only(header: Sequence[str], matches: Sequence[int], flag: str) -> int | None:
    if len(matches) > 1:
        rivals = listed([header[index] for index in sorted(matches)])
        raise InputError(f"has columns {rivals}, and any might be meant. Choose with {flag}.")
    return matches[0] if matches else None


def _flagged(header: Sequence[str], given: str, flag: str, missing: type[InputError]) -> int:
    if (column := _only(header, matching(header, (), given), flag)) is None:
        raise missing(
            f"has no column {given!r} for {flag}, only {listed([*filter(None, header)])}."
        )
    return column


def _one(header: Sequence[str], groups: Sequence[str], given: str | None, flag: str) -> int | None:
    """The column that the flag or the usual names choose. Several are refused."""
    if given is not None:
        return _flagged(header, given, flag, NoSuchColumn)
    return _only(header, matching(header, groups), flag)


def _first(header: Sequence[str], groups: Sequence[str], given: str | None, _: str) -> int | None:
    """As `_one`, for a column that only serves as a cross-check."""
    return next(iter(matching(header, groups, given)), None)
