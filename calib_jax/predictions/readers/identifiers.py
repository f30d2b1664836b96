"""Finds the columns that say which example each row is."""

from collections.abc import Sequence

from calib_jax.predictions.tables.headers import matching

# Names are compared without case, spaces or punctuation, and the best come first. A path outranks
# an ID, which is often only the row's number in its own file.
_USUAL_NAMES = (
    "path paths filepath filepaths imagepath imagepaths imgpath file files filename filenames "
    "image imagename imageid imageids imgid uuid uid sampleid sampleids exampleid id ids"
)
NO_ID_COLUMN = "none"


def candidates(header: Sequence[str], id_column: str | None) -> list[int]:
    """The column that `--id_column` names, or else those with a usual name, best first."""
    if id_column is not None and (named := matching(header, (), id_column)):
        return named
    return [] if id_column == NO_ID_COLUMN else matching(header, [_USUAL_NAMES])
