"""Names the classes behind a table's scores, and says how labels refer to them."""

import collections
import dataclasses

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.readers import columns
from calib_jax.predictions.readers import labels as labelling
from calib_jax.predictions.readers.label_columns import prefers_other
from calib_jax.predictions.readers.labels import UNKNOWN, Labels
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import numbered
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import canonical, name_key, tidied

_SUMMARIES = {"max", "min", "mean", "sum", "top", "margin", "diff", "true", "pred", "label"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classes:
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


def given_names(table: Table, options: ReadOptions) -> tuple[str, ...]:
    """Those of --class_names, or else those that the file lists, or else none."""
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
            "name of its own with --class_names or, if the labels are class numbers from 0, give "
            "--labels_are=positions."
        )
    return tuple(f"{x} ({k})" if x.strip() in repeated else x for k, x in enumerate(names))


def of_scores(
    table: Table, by_class: columns.ByClass, values: np.ndarray, true: Labels, options: ReadOptions
) -> tuple[Classes, np.ndarray]:
    """For a score of every class: the classes, and the `[N, K]` values in their order."""
    is_list, given = len(by_class) == 1, given_names(table, options)
    own = numbered(values.shape[1]) if is_list else tuple(by_class)
    names = given or own
    if len(names) != len(own):
        raise InputError(f"{table.path} has {len(own)} classes, but {len(names)} class names.")
    if not (is_list or options.logit_columns or options.prob_columns):
        _refuse_summaries(table, by_class, true)
    if names != own and set(names) == set(own) and not all(map(str.isdigit, own)):
        values = values[:, [own.index(name) for name in names]]  # a column keeps its own class
    classes = Classes(names=names, labels_are=_known_numbering(table, options))
    by_name = dataclasses.replace(classes, labels_are="names")
    if not (given or is_list):
        by_name = dataclasses.replace(by_name, names=_as_the_labels_spell_them(own, true))
    by_position = dataclasses.replace(classes, labels_are="positions")
    if classes.labels_are is None:
        has_numeric_list = (
            not options.class_names and given and np.asarray(table.class_names).dtype.kind in "iuf"
        )
        if is_list and true.are_numbers and not has_numeric_list:
            usual, other = by_position, by_name
        else:
            usual, other = classes, by_name if by_name.names != names else by_position
        takes_other = prefers_other(
            true,
            by_name.names,
            values.argmax(axis=1),
            usual=usual.of(true),
            other=other.of(true),
            other_is_allowed=is_list or other is by_name,
        )
        classes = other if takes_other else usual
    elif classes.labels_are == "names":
        classes = by_name
    remarks: tuple[str, ...] = ()
    if not np.array_equal(classes.of(true), labelling.by_name(true, classes.names)):
        remarks = ("They are positions in that list of classes, from 0.",)
    positive = (
        labelling.positive_index(classes.names, options.positive_class) if len(own) == 2 else 1
    )
    return dataclasses.replace(classes, positive=positive, remarks=remarks), values


def of_one_score(
    table: Table, name: str, values: np.ndarray, true: Labels, options: ReadOptions
) -> tuple[Classes, np.ndarray]:
    """As `of_scores`, where the second of two columns is the file's one score.

    `name` is the class that its header gives, or "".
    """
    positive, given = options.positive_class or name or None, given_names(table, options)
    if len(given) not in (0, 2):
        raise InputError(f"{table.path} has 2 classes, but {len(given)} class names.")
    names = given or labelling.binary_classes(true, positive)
    classes = Classes(names=names, labels_are=options.labels_are)
    if true.one_hot_width and names == ("1", "0"):
        return dataclasses.replace(classes, names=("0", "1"), positive=0), values[:, ::-1]
    index = labelling.positive_index(names, positive) if given and positive else 1
    return dataclasses.replace(classes, positive=index), values if index else values[:, ::-1]


def _as_the_labels_spell_them(names: tuple[str, ...], true: Labels) -> tuple[str, ...]:
    """Columns that a flag chose may be called `score_cat`, where the labels say `cat`."""
    shorter = (columns.distinctive_parts(names, split_numbers) for split_numbers in (False, True))
    for option in (names, *(tuple(tidied(parts)) for parts in shorter)):
        if len(set(option)) == len(names) and UNKNOWN not in labelling.by_name(true, option):
            return option
    return names


def _known_numbering(table: Table, options: ReadOptions) -> str | None:
    """A run's own predictions, which have a fingerprint, always hold positions."""
    return options.labels_are or ("positions" if table.fingerprint and not options.labels else None)


def _refuse_summaries(table: Table, by_class: columns.ByClass, true: Labels) -> None:
    """A column like `logit_max` would otherwise pass for a class."""
    for name, index in by_class.items():
        key = name_key(name)
        if key in _SUMMARIES and key not in map(name_key, true.spellings):
            raise InputError(
                f"{table.where(0, [index])}: this looks like a summary, not a class. List the "
                "class columns with --logit_columns or --prob_columns."
            )
