"""Names the classes behind a table's scores, and says how labels refer to them."""

import collections
import dataclasses

import numpy as np

from calib_jax._utils.records import Record
from calib_jax._utils.text import listed, numbered
from calib_jax.errors import InputError
from calib_jax.predictions.readers import class_columns
from calib_jax.predictions.readers import labels as labelling
from calib_jax.predictions.readers.class_columns import ByClass
from calib_jax.predictions.readers.labels import UNKNOWN, Labels
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import canonical, name_key

_SUMMARIES = {"max", "min", "mean", "sum", "top", "margin", "diff", "true", "pred", "label"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classes(Record):
    """A file's classes.

    Attributes:
      labels_are: "names" or "positions", or None to take a label as whichever fits.
      positive: of two classes, the index of the positive one.
      remarks: sentences on how the labels were matched.
    """

    names: tuple[str, ...]
    labels_are: str | None = None
    positive: int = 1
    remarks: tuple[str, ...] = ()

    def of(self, labels: Labels) -> np.ndarray:
        """The class of each of the labels' spellings, or `UNKNOWN`."""
        if labels.one_hot_width not in (None, len(self.names)):
            raise InputError(
                f"{labels.where(0)}: the one-hot labels have {labels.one_hot_width} columns, for "
                f"{len(self.names)} classes."
            )
        if self.labels_are == "positions" or labels.one_hot_width:
            return labelling.by_position(labels, len(self.names))
        match = labelling.by_name if self.labels_are == "names" else labelling.classes_of
        return match(labels, self.names)


def given_names(
    table: Table, options: ReadOptions, num_classes: int | None = None
) -> tuple[str, ...]:
    """Those of `class_names`, or else those that the file lists, or else none."""
    stored = table.class_names
    if options.class_names or stored is None or (stored.ndim > 1 and len(stored) > 1):
        names = tuple(options.class_names or ())
    else:
        spell = canonical if stored.dtype.kind in "biuf" else str
        names = tuple(map(spell, stored.ravel().tolist()))
    counts = collections.Counter(name.strip() for name in names)
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated and _known_numbering(table, options) != "positions":
        raise InputError(
            f"{table.path} has two classes with the same name, {listed(repeated)}. Give each a "
            "name of its own with `class_names` or, if the labels are class numbers from 0, give "
            "`labels_are='positions'`."
        )
    if names and num_classes not in (None, len(names)):
        raise InputError(f"{table.path} has {num_classes} classes, but {len(names)} class names.")
    return tuple(f"{x} ({k})" if x.strip() in repeated else x for k, x in enumerate(names))


def of_scores(
    table: Table, by_class: ByClass, values: np.ndarray, true: Labels, options: ReadOptions
) -> tuple[Classes, np.ndarray]:
    """For a score of every class: the classes, and the `[N, K]` values in their order."""
    is_list, given = len(by_class) == 1, given_names(table, options, values.shape[1])
    own = numbered(values.shape[1]) if is_list else tuple(by_class)
    names = given or own
    if not (is_list or options.names_scores):
        _refuse_summaries(table, by_class, true)
    if names != own and set(names) == set(own) and not all(map(str.isdigit, own)):
        values = values[:, [own.index(name) for name in names]]  # a column keeps its own class
    classes = Classes(names=names, labels_are=_known_numbering(table, options))
    spelled = names if given or is_list else _as_the_labels_spell_them(own, true)
    by_name = Classes(names=spelled, labels_are="names")
    by_position = Classes(names=names, labels_are="positions")
    if classes.labels_are == "names":
        classes = by_name
    elif classes.labels_are is None:
        # The label 2 may be the class called "2", or the third class. The usual way for the layout
        # is taken if it fits. The predictions never choose the other way, but they can cast doubt.
        lists_numbers = (
            np.asarray(table.class_names).dtype.kind in "iuf" and not options.class_names
        )
        if is_list and true.are_numbers and not (given and lists_numbers):
            classes, other = by_position, by_name
        else:
            other = by_name if spelled != names else by_position
        usual, unusual = classes.of(true), other.of(true)
        if UNKNOWN not in usual and UNKNOWN not in unusual:
            predicted = values.argmax(axis=1)
            if labelling.is_clearly_better(*(x[true.codes] == predicted for x in (unusual, usual))):
                raise true.fault(
                    int(np.argmax(usual != unusual)),
                    f"these numbers could be the names of the classes, {listed(spelled)}, or their "
                    "positions from 0. Give `labels_are='names'` or `labels_are='positions'`.",
                )
        elif UNKNOWN not in unusual and (is_list or other is by_name):
            classes = other
    if not np.array_equal(classes.of(true), labelling.by_name(true, classes.names)):
        classes = classes.replace(remarks=("They are positions in that list of classes, from 0.",))
    if len(own) == 2:
        positive = labelling.positive_index(classes.names, options.positive_class)
        classes = classes.replace(positive=positive)
    return classes, values


def of_one_score(
    table: Table, name: str, values: np.ndarray, true: Labels, options: ReadOptions
) -> tuple[Classes, np.ndarray]:
    """As `of_scores`, where the second of two columns is the file's one score.

    `name` is the class that its header gives, or "".
    """
    positive, given = options.positive_class or name or None, given_names(table, options, 2)
    names = given or labelling.binary_classes(true, positive)
    refuse_the_other_class(table, name, options.positive_class, names)
    classes = Classes(names=names, labels_are=options.labels_are)
    if true.one_hot_width and names == ("1", "0"):
        return classes.replace(names=("0", "1"), positive=0), values[:, ::-1]
    index = labelling.positive_index(names, positive) if given and positive else 1
    return classes.replace(positive=index), values if index else values[:, ::-1]


def refuse_the_other_class(
    table: Table, name: str, positive: str | None, class_names: tuple[str, ...]
) -> None:
    """A single score is the positive class's, so its header must not `name` the other one."""
    keys = {*map(name_key, class_names)}
    if positive and len(keys) == 2 and keys == {name_key(name), name_key(positive)}:
        raise InputError(
            f"{table.path}: the header says that its one score is for {name!r}, and "
            f"`positive_class` says that it is for {positive!r}. Leave out `positive_class`, or "
            "save a score for each class."
        )


def observed(
    table: Table, true: Labels, predicted: Labels, options: ReadOptions, warnings: list[str]
) -> Classes:
    """For predicted labels: the classes that are listed, or else those that occur."""
    if given := given_names(table, options):
        return Classes(names=given, labels_are=options.labels_are)
    keys = [{*map(name_key, labels.spellings)} for labels in (true, predicted)]
    names = labelling.observed_classes(predicted, true)
    if not keys[0] & keys[1] and not all(key.isdigit() for key in keys[0] | keys[1]):
        raise InputError(
            f"{table.path} has no class in common between its true labels, "
            f"{listed(true.spellings)}, and its predicted ones, {listed(predicted.spellings)}. "
            "Spell them alike or, if one column holds numbers, give `class_names` in their order."
        )
    for labels in (true, predicted):
        labelling.refuse_outliers(labels, names, limits.limit("classes", table.limit_factor))
    if lookalikes := labelling.lookalikes(names):
        warnings.append(
            f"{table.path}: {listed(lookalikes)} all occur among the predictions, so they count "
            "as different classes. If they are the same, give `class_names`."
        )
    return Classes(names=names)


def _as_the_labels_spell_them(names: tuple[str, ...], true: Labels) -> tuple[str, ...]:
    """Columns that the user named may be called `score_cat`, where the labels say `cat`."""
    for option in class_columns.spellings_to_try(names):
        if len(set(option)) == len(names) and UNKNOWN not in labelling.by_name(true, option):
            return option
    return names


def _known_numbering(table: Table, options: ReadOptions) -> str | None:
    """A run's own predictions, which have a fingerprint, always hold positions."""
    return options.labels_are or ("positions" if table.fingerprint and not options.labels else None)


def _refuse_summaries(table: Table, by_class: ByClass, true: Labels) -> None:
    """A column like `logit_max` would otherwise pass for a class."""
    for name, index in by_class.items():
        key = name_key(name)
        if key in _SUMMARIES and key not in map(name_key, true.spellings):
            raise InputError(
                f"{table.where(0, [index])}: this looks like a summary, not a class. List the "
                "class columns with `logit_columns` or `prob_columns`."
            )
