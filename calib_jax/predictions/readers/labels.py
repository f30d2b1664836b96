"""Turns labels as people write them into class indices."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.tables.spellings import MISSING, NUMBER, canonical, name_key, tidied

_USUAL_PAIRS = [
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("neg", "pos"),
    ("negative", "positive"),
]
UNKNOWN = -1
MULTI_LABEL = "That is multi-label data, where an example can have any number of tags."
ONE_TAG = (
    "Audit each tag as a question of its own with two classes: save a column of 1 or 0 for whether "
    "it applies and a column of its scores, and name them with `label_column` and with "
    "`prob_columns` or `logit_columns`."
)


@dataclasses.dataclass(frozen=True)
class Labels:
    """A column of labels. Each distinct one is held once, however long or frequent it is.

    Attributes:
      codes: for each row, an index into `spellings`.
      where: says where a row's label stands in its file.
      are_numbers: whether the file stores them as numbers, not as text.
      one_hot_width: the length of the one-hot lists that they came from, if they did.
    """

    spellings: Sequence[str]
    codes: np.ndarray
    where: Callable[[int], str]
    are_numbers: bool = False
    one_hot_width: int | None = None

    def fault(self, code: int, cause: str) -> InputError:
        """An error about the first row that has this spelling."""
        row = np.unravel_index(np.argmax(self.codes == code), self.codes.shape)[0]
        return InputError(f"{self.where(int(row))}: {cause}")


def by_name(labels: Labels, class_names: Sequence[str]) -> np.ndarray:
    """The class that each spelling names, or `UNKNOWN`. An exact match outranks a loose one."""
    exact, similar = {name.strip(): k for k, name in enumerate(class_names)}, _by_key(class_names)
    classes = []
    for code, text in enumerate(labels.spellings):
        near = [exact[text]] if text in exact else similar.get(name_key(text), [UNKNOWN])
        if len(near) > 1:
            rivals = listed([class_names[k] for k in near])
            raise labels.fault(
                code, f"the label {text!r} could be any of the classes {rivals}. Spell it as one."
            )
        classes += near
    return np.array(classes)


def by_position(labels: Labels, num_classes: int) -> np.ndarray:
    """The class that each spelling numbers, from 0, or `UNKNOWN`."""
    known = {str(index): index for index in range(num_classes)}
    known |= {"false": 0, "true": 1} if num_classes == 2 else {}
    return np.array([known.get(name_key(text), UNKNOWN) for text in labels.spellings])


def classes_of(labels: Labels, class_names: Sequence[str]) -> np.ndarray:
    """By name, or by position where a number can't be taken for a name."""
    classes, names = by_name(labels, class_names), [canonical(name) for name in class_names]
    if names == ["0", "1"] or not any(name.isdigit() for name in names):
        classes = np.where(classes == UNKNOWN, by_position(labels, len(names)), classes)
    return classes


def indices(labels: Labels, classes: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Maps each row to its class, given the class of each spelling. Unknown labels are refused."""
    row_classes = classes[labels.codes]
    if (row_classes == UNKNOWN).any():
        code = labels.codes.flat[np.argmax(row_classes == UNKNOWN)]
        text = canonical(labels.spellings[code])
        tags = {*map(name_key, re.findall(r"[^\s,;|\[\]'\"][^,;|\[\]'\"]*", text))}
        if len(tags) > 1 and tags <= {*map(name_key, class_names)} and not NUMBER.fullmatch(text):
            raise labels.fault(code, f"{text!r:.80} lists several classes. {MULTI_LABEL} {ONE_TAG}")
        advice = (
            "If the classes have other numbers, such as 1 to K, give them as `class_names`"
            if NUMBER.fullmatch(text)
            else "If the labels are names, give `class_names`"
        )
        raise labels.fault(
            code,
            f"the label {text!r:.80} is out of range: the classes are {listed(class_names)}. "
            f"{advice} in column order.",
        )
    return row_classes


def respellings(labels: Labels, classes: np.ndarray, class_names: Sequence[str]) -> list[str]:
    """Such as "'Cat' as 'cat'", for each label that matched its class only loosely."""
    pairs = ((text, class_names[k]) for text, k in zip(labels.spellings, classes, strict=True))
    return [
        f"{text!r} as {name!r}"
        for text, name in pairs
        if text != name
        and name_key(text) == name_key(name)
        and not (NUMBER.fullmatch(text) and not text.isdigit())  # 1.0 is how floats are written
    ]


def lookalikes(class_names: Sequence[str]) -> list[str]:
    """The names that differ from another only in their spelling."""
    groups = _by_key(class_names).values()
    return [class_names[k] for group in groups if len(group) > 1 for k in group]


def observed_classes(predicted: Labels, true: Labels) -> tuple[str, ...]:
    """The classes that occur, for a file that doesn't list them.

    A model spells each class one way, so different predicted spellings are different classes.
    """
    for labels in (true, predicted):
        _require_present(labels)
        for code, text in enumerate(map(canonical, labels.spellings)):
            if NUMBER.fullmatch(text) and not text.lstrip("-").isdigit():
                raise labels.fault(code, f"{text!r} is no class, unless `class_names` lists it.")
    names = tidied(predicted.spellings)
    by_key = {name_key(name): name for name in names}
    for text in sorted(true.spellings):
        if name_key(text) not in by_key:
            names.append(by_key.setdefault(name_key(text), canonical(text)))
    if not all(map(NUMBER.fullmatch, names)):
        return tuple(sorted(names))
    names.sort(key=lambda name: (int(canonical(name)), name))
    if names != ["-1", "1"]:  # any other negative label marks a row as unlabelled
        valid = [name for name in names if not name.startswith("-")] or ["0"]
        for labels in (true, predicted):
            indices(labels, by_name(labels, valid), valid)
    return tuple(names)


def refuse_outliers(labels: Labels, class_names: Sequence[str], max_classes: int) -> None:
    """Refuses a huge number among classes that otherwise count from 0 or 1.

    It is probably an ID or a missing-value marker. Labels that are all large, such as product
    codes, are accepted as the names of the classes.
    """
    if not {"0", "1"} & set(class_names) or not all(map(NUMBER.fullmatch, class_names)):
        return
    for code, text in enumerate(map(canonical, labels.spellings)):
        if text.isdigit() and int(text) > max_classes:
            raise labels.fault(
                code,
                f"the label {text!r:.80} is out of range: it is past the limit of {max_classes:,} "
                "classes. If it is a class's name, list the classes with `class_names`.",
            )


def binary_classes(labels: Labels, positive: str | None) -> tuple[str, str]:
    """The negative and the positive class, for a file with one probability."""
    _, first_rows = np.unique(labels.codes, return_index=True)
    in_order = [canonical(labels.spellings[code]) for code in np.argsort(first_rows)]
    seen = {name_key(text): text for text in in_order}
    wanted = None if positive is None else name_key(positive)
    for pair in _USUAL_PAIRS:
        if seen.keys() <= set(pair) or (pair[0] == "0" and seen.keys() > set(pair)):
            if wanted in (None, pair[1], "1"):
                return pair
            if wanted in (pair[0], "0"):
                return pair[1], pair[0]
    if (
        len(seen) == 1
        and len(distinct := sorted(set(labels.spellings))) == 2
        and positive in distinct
    ):
        return next(text for text in distinct if text != positive), str(positive)
    _require_present(labels, besides=positive)
    if wanted not in seen:
        raise InputError(
            f"{labels.where(0)}: with one probability, it must be clear which class it is for. "
            f"Give `positive_class` as one of {listed(list(seen.values()))}."
        )
    others = [name for key, name in seen.items() if key != wanted]
    return others[0] if others else f"not {positive}", seen[wanted]


def positive_index(class_names: Sequence[str], positive: str | None) -> int:
    """Of two classes: the one that is named, or the "yes" of a usual pair, or else the second."""
    if positive is None:
        return 0 if tuple(map(name_key, class_names))[::-1] in _USUAL_PAIRS else 1
    named = Labels([positive.strip()], np.zeros(1, int), lambda row: "The positive class")
    return int(indices(named, classes_of(named, class_names), class_names)[0])


def is_clearly_better(is_right: np.ndarray, baseline_is_right: np.ndarray) -> bool:
    """A sign test, at two standard errors."""
    gained, lost = np.sum(is_right & ~baseline_is_right), np.sum(~is_right & baseline_is_right)
    return bool(gained - lost > 2 * np.sqrt(gained + lost))


def _by_key(class_names: Sequence[str]) -> dict[str, list[int]]:
    groups = collections.defaultdict(list)
    for index, name in enumerate(class_names):
        groups[name_key(name)].append(index)
    return dict(groups)


def _require_present(labels: Labels, besides: str | None = None) -> None:
    for code, text in enumerate(labels.spellings):
        if text in MISSING and text != besides:
            raise labels.fault(code, f"{text!r} is no class, unless `class_names` lists it.")
