"""Decides which examples form a group: those that share a patient, a video or the like."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.data.dataset import Dataset
from calib_jax.data.group_splits import GroupError
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.predictions.tables import headers, spellings
from calib_jax.runs.data_record import DataRecord

_IDENTIFIERS = "id|uid|uuid|instance ?uid|no|nr|num|number|idx|index"
# These nouns name a group by themselves.
_SUBJECTS = "patient|person|participant|subject|individual|mrn|video|slide|lesion|specimen|serial"
# These could as well be kinds, as "animal" holds cat or dog, so they need a word such as "id".
_OTHERS = (
    "study|series|exam|scan|case|accession|visit|donor|animal|mouse|plant|part|wafer|wsi|user|"
    "customer|speaker|writer|clip|recording|session|sequence|track|scene|medical ?record|group"
)
_GROUP_NAME = re.compile(
    rf"(.* )?({_SUBJECTS}|{_OTHERS}) ?({_IDENTIFIERS})s?"
    rf"|((source|original|anon|anonymous) )?({_SUBJECTS}) ?(name|code|key|hash|file|path)?s?"
    r"|groups?"
)
_TURN_OFF = "`config.data.find_groups=False`"


@dataclasses.dataclass(frozen=True)
class Grouping:
    """A data set with the groups that a run keeps whole.

    Attributes:
      column: the column that was taken as the group because of its name, if any was.
      record: what config.json keeps, so that the run always draws the same splits.
    """

    dataset: Dataset
    column: str | None
    record: Json | None
    warnings: list[str]

    @property
    def notes(self) -> list[str]:
        if not self.column:
            return []
        return [
            f"Images with the same {self.column!r} are a group, which no split divides. To split "
            f"them image by image, add {_TURN_OFF}."
        ]


def find_groups(dataset: Dataset, is_enabled: bool, stored: DataRecord | None) -> Grouping:
    """`stored` is an existing run's description of its data."""
    if stored and not stored.grouping:
        return Grouping(dataset, None, None, _divided_columns(dataset))
    column = None
    if stored and stored.grouping:
        column = stored.grouping["column"]
    elif is_enabled and dataset.train.groups is None:
        column = _only_candidate(dataset)
    if column:
        with explaining_origin(column):
            dataset = grouped_by(dataset, column)
    dataset, warnings = _with_merged_spellings(dataset)
    return Grouping(dataset, column, {"column": column}, [*warnings, *_divided_columns(dataset)])


@contextlib.contextmanager
def explaining_origin(column: str | None) -> Iterator[None]:
    """Adds to an error about groups where they came from, since the user didn't name them."""
    try:
        yield
    except GroupError as error:
        if not column:
            raise
        raise InputError(
            f"{error} The groups come from {column!r}, because of its name. If images that share "
            f"it are independent, add {_TURN_OFF}."
        ) from error


def is_group_name(name: str) -> bool:
    """Whether it is a name such as `patient_id`, `PatientID` or `video`, but not `patient_age`."""
    words = re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return bool(_GROUP_NAME.fullmatch(" ".join(filter(None, words))))


def is_wanted(name: str, group_column: str | None) -> bool:
    """Whether a reader should keep this array or feature as a column, since it may be the group."""
    return is_group_name(name) or bool(group_column and headers.matching([name], (), group_column))


def grouped_by(dataset: Dataset, column: str) -> Dataset:
    """Makes one of the examples' `columns` their groups, in each part that has it."""
    names = list(dataset.train.columns or {})
    if not (matches := headers.matching(names, (), column)):
        raise GroupError(
            f"{dataset.name} has no {column!r} with one value for each training image, so that "
            "can't be the group."
        )
    parts = {}
    for part, values in _values_by_part(dataset, names[matches[0]]).items():
        examples = dataset.parts[part]
        if len(empty := np.flatnonzero(_is_missing(values))):
            first = f"row {examples.ids[empty[0]]}"
            if isinstance(examples.inputs, StoredImages):
                first = examples.inputs.name(empty[0])
            raise GroupError(
                f"{dataset.name} has no {column!r} for {len(empty):,} of its {len(examples):,} "
                f"{part} images, such as {first}. Fill it in."
            )
        parts[part] = examples.replace(groups=values)
    return dataset.replace(**parts)


def _only_candidate(dataset: Dataset) -> str | None:
    names = list(_candidates(dataset))
    if len(names) > 1:
        raise InputError(
            f"{dataset.name} has {listed(names)}, and any might be the group whose images must "
            "stay in one split. Name the broadest one, as in "
            f"`config.data.group_column={names[0]!r}`, or add {_TURN_OFF}."
        )
    return names[0] if names else None


def _candidates(dataset: Dataset) -> dict[str, np.ndarray]:
    """The columns with a group's name that can affect a split, over all the parts that have them.

    One with a single value can't, and neither can one whose values never repeat.
    """
    candidates = {}
    for name in filter(is_group_name, dataset.train.columns or {}):
        values = np.concatenate(list(_values_by_part(dataset, name).values()))
        keys = np.where(_is_missing(values), "", _keys(values))
        if 1 < len(set(keys) - {""}) < np.count_nonzero(keys != ""):
            candidates[name] = keys
    return candidates


def _divided_columns(dataset: Dataset) -> list[str]:
    """Warns of each likely group that the actual groups, if there are any, don't keep whole."""
    warnings = []
    for name, keys in _candidates(dataset).items():
        parts = [dataset.parts[part] for part in _values_by_part(dataset, name)]
        if all(x.groups is not None for x in parts):
            groups = (group for x in parts if x.groups is not None for group in x.groups)
            pairs = {(key, group) for key, group in zip(keys, groups, strict=True) if key}
            if len(pairs) == len({key for key, _ in pairs}):
                continue
        warnings.append(
            f"Images with the same {name!r} may fall into different splits, which flatters the "
            f"results. A new run keeps them together with `config.data.group_column={name!r}`."
        )
    return warnings


def _with_merged_spellings(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Groups such as 17 and 17.0, or P3 and p3, become one, under the most frequent spelling."""
    groups = {part: x.groups for part, x in dataset.parts.items() if x.groups is not None}
    counts = collections.Counter(str(name) for names in groups.values() for name in names)
    by_key = collections.defaultdict[str, list[str]](list)
    for name, _ in counts.most_common():
        by_key[_key(name)].append(name)
    if not (merged := [name for names in by_key.values() if len(names) > 1 for name in names]):
        return dataset, []
    usual = {name: names[0] for names in by_key.values() for name in names}
    parts = {
        part: dataset.parts[part].replace(groups=np.array([usual[str(x)] for x in names], object))
        for part, names in groups.items()
    }
    warning = f"Different spellings of a group were merged, among {listed(merged)}."
    return dataset.replace(**parts), [warning]


def _values_by_part(dataset: Dataset, column: str) -> Mapping[str, np.ndarray]:
    return {
        part: np.array([spellings.as_text(x) for x in examples.columns[column].tolist()], object)
        for part, examples in dataset.parts.items()
        if examples.columns and column in examples.columns
    }


def _is_missing(values: np.ndarray) -> np.ndarray:
    return np.array([value == "" or value in spellings.MISSING for value in values], bool)


def _keys(values: np.ndarray) -> np.ndarray:
    keys = {value: _key(value) for value in set(values)}
    return np.array([keys[value] for value in values], object)


def _key(name: str) -> str:
    """A group may be a path of folders, each of which has its own spellings."""
    return "/".join(map(spellings.name_key, name.split("/")))
