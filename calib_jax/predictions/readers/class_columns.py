"""Finds the columns that come one for each class, such as `prob_cat` and `prob_dog`."""

import fnmatch
import functools
import itertools
import re
from collections.abc import Sequence

from calib_jax.errors import InputError
from calib_jax.predictions.readers import column_names
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.spellings import name_key, tidied

KEYWORDS = {"logits": "logit_columns", "probs": "prob_columns"}  # by the form of the scores
PREFIXES = {
    "logits": "logits|logit",
    # tidymodels writes .pred_NAME for each class, and .pred_class for the prediction.
    "probs": r"probabilities|probability|probas|proba|probs|prob|p(?=[\s_.]*\d+$)"
    r"|\.pred(?!_class$)",
    "one-hot": r"labels|label|target|true|y",
}
_NUMBERED_CLASS = re.compile(r"^class[\s_]*(?=\d+$)", re.IGNORECASE)

ByClass = dict[str, int]  # a column for each class name


def named_by_user(header: Sequence[str], options: ReadOptions) -> dict[str, ByClass]:
    """The columns that `logit_columns` and `prob_columns` list, in that order."""
    scores = {}
    for form, keyword in KEYWORDS.items():
        patterns = getattr(options, keyword) or ()
        columns = [index for pattern in patterns for index in _expanded(header, pattern, keyword)]
        if not columns:
            continue
        names = [header[index] for index in columns]
        if all(classes := class_names(names, PREFIXES[form])):
            names = tidied(classes)
        elif len(columns) == 1:
            names = [""]
        scores[form] = _without_repeats(names, columns, header)
    return scores


def with_prefix(header: Sequence[str], prefix: str, ignore_unnumbered: bool = False) -> ByClass:
    """The columns whose names begin so: by class number, or else in the file's order."""
    found = class_names(header, prefix)
    columns = [index for index, name in enumerate(found) if name]
    names = dict(zip(columns, tidied([found[index] for index in columns]), strict=True))
    if numbered := [index for index in columns if _is_integer(names[index])]:
        if len(numbered) < len(columns) and not ignore_unnumbered:
            other = next(index for index in columns if not _is_integer(names[index]))
            raise InputError(
                f"has numbered class columns and also {header[other]!r}. Rename it, or list the "
                "class columns with `logit_columns` or `prob_columns`."
            )
        columns = sorted(numbered, key=lambda index: (int(names[index]), names[index]))
    return _without_repeats([names[index] for index in columns], columns, header)


def class_names(header: Sequence[str], prefix: str) -> list[str]:
    """Each column's class, or "". Two underscores in every name are the separator."""
    names = [class_of(name, prefix) for name in header]
    if all(re.fullmatch(r"_[^_](.*[^_])?", name) for name in names if name):
        return [name[1:] for name in names]
    return names


def class_of(name: str, prefix: str) -> str:
    """The class in a name like `prob_3`, `Prob 3`, `prob3`, `prob[3]` or `prob_cat`, or ""."""
    if name.endswith(("%", ")", "]")) and not re.search(r"[^\w\s]\s*\d+%$", name):
        name = re.sub(r"[\s_]*[(\[]?%[)\]]?$", "", name)  # but in "prob_<50%" it is the class's
    if not (match := _class_pattern(prefix).fullmatch(name)):
        return ""
    return _NUMBERED_CLASS.sub("", (match[1] or match[2]).strip())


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


def spellings_to_try(names: Sequence[str]) -> list[tuple[str, ...]]:
    """The names as they are, and then without the parts that they share."""
    shorter = (distinctive_parts(names, split_numbers) for split_numbers in (False, True))
    return [tuple(names), *(tuple(tidied(parts)) for parts in shorter)]


def keyword_for_class(header: Sequence[str], class_name: str) -> str | None:
    """The keyword and value that choose this class's column of scores alone, if it has one."""
    for form, keyword in KEYWORDS.items():
        for name, found in zip(header, class_names(header, PREFIXES[form]), strict=True):
            if name_key(found) == name_key(class_name):
                return f"`{keyword}`={name!r}"
    return None


def refuse_too_many_classes(header: Sequence[str], options: ReadOptions) -> None:
    """From the names alone, since reading so many columns would take minutes."""
    if len(header) <= limits.limit("classes", options.limit_factor):
        return
    counts = [len(by_class) for by_class in named_by_user(header, options).values()] or [
        sum(map(bool, map(_class_pattern(PREFIXES[form]).fullmatch, header))) for form in KEYWORDS
    ]
    limits.require_within("", "classes", max(counts), options.limit_factor)


def _expanded(header: Sequence[str], pattern: str, keyword: str) -> list[int]:
    """A pattern's matches keep the file's order, unless they differ only by a class number."""
    glob = pattern.casefold()
    matches = [i for i, name in enumerate(header) if fnmatch.fnmatchcase(name.casefold(), glob)]
    if "*" not in pattern or not matches:
        return [column_names.named(header, pattern, keyword)]
    names = [header[index].casefold() for index in matches]
    leading = [re.match(r"-?\d{1,100}", part) for part in distinctive_parts(names)]
    numbers = [int(match[0]) for match in leading if match]
    # As in z2 and z10 for "z*", or in 0_cat and 1_dog; not as in B6 and B12 for "score_*".
    num_letters = sum(map(str.isalpha, pattern))
    are_only_numbers = all(sum(map(str.isalpha, name)) == num_letters for name in names)
    count_the_classes = sorted(numbers) in ([*range(len(names))], [*range(1, len(names) + 1)])
    if len(numbers) == len(names) and (are_only_numbers or count_the_classes):
        return [index for _, index in sorted(zip(numbers, matches, strict=True))]
    return matches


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
