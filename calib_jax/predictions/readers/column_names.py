"""The usual names of columns, and how a column is found by its name or by a keyword."""

from collections.abc import Collection, Sequence

from calib_jax._utils.text import listed
from calib_jax.errors import InputError
from calib_jax.predictions.record import COLUMN_PREFIX
from calib_jax.predictions.tables.headers import matching
from calib_jax.predictions.tables.named_columns import Table

# Names are compared without case, spaces or punctuation. An earlier group outranks a later one.
CERTAIN_LABELS = (
    "truelabel truelabels ytrue ytest trueclass groundtruth actual actuallabel truth true gt"
)
LABELS = (CERTAIN_LABELS, "labels label targets target y class", "labelids")
PREDICTION = (
    "predlabel predictedlabel predictedclass predclass prediction predicted pred preds ypred yhat",
    "predictions",
)
CONFIDENCE = ("confidence confidences conf maxprob topprob maxprobability",)
CORRECT = ("correct iscorrect wascorrect correctness isright wasright",)
# A path outranks an ID, which is often only the row's number in its own file.
_IDS = (
    "path paths filepath filepaths imagepath imagepaths imgpath file files filename filenames "
    "image imagename imageid imageids imgid uuid uid sampleid sampleids exampleid id ids",
)
NO_ID_COLUMN = "none"
OUTCOME_ADVICE = "If a column says only whether each prediction was right, rename it to 'correct'."


class NoSuchColumn(InputError):
    """A keyword names a column that the file lacks."""


def header_of(table: Table) -> list[str]:
    """The names as users know them. In a run's own `.npz`, a manifest's columns have a prefix."""
    return [name.removeprefix(COLUMN_PREFIX) for name in table.header]


def without(header: Sequence[str], columns: Collection[int]) -> list[str]:
    """Blanks the names of `columns`, so that no search finds them and the rest keep their place."""
    hidden = set(columns)
    return ["" if index in hidden else name for index, name in enumerate(header)]


def at_most_one(header: Sequence[str], matches: Sequence[int], keyword: str) -> int | None:
    """Several matches are refused, with the `keyword` that would choose among them."""
    if len(matches) > 1:
        rivals = listed([header[index] for index in sorted(matches)])
        raise InputError(f"has columns {rivals}, and any might be meant. Choose with `{keyword}`.")
    return matches[0] if matches else None


def named(
    header: Sequence[str], name: str, keyword: str, error: type[InputError] = NoSuchColumn
) -> int:
    """The column that the user named with `keyword`."""
    if (column := at_most_one(header, matching(header, (), name), keyword)) is None:
        raise error(
            f"has no column {name!r} for `{keyword}`, only {listed([*filter(None, header)])}."
        )
    return column


def find(header: Sequence[str], usual: Sequence[str], name: str | None, keyword: str) -> int | None:
    """The column that the user named, or else the only one with a usual name."""
    if name is not None:
        return named(header, name, keyword)
    return at_most_one(header, matching(header, usual), keyword)


def find_first(header: Sequence[str], usual: Sequence[str], name: str | None = None) -> int | None:
    """As `find`, but it refuses nothing. It is for a column that serves only as a cross-check."""
    return next(iter(matching(header, usual, name)), None)


def find_ids(header: Sequence[str], id_column: str | None) -> list[int]:
    """The column that `id_column` names, or else those with a usual name, best first."""
    if matches := matching(header, (), id_column):
        return matches
    return [] if id_column == NO_ID_COLUMN else matching(header, _IDS)
