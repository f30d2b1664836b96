"""Finds a row of totals or means at the foot of a table, which would pass for an example."""

from collections.abc import Collection, Sequence

from calib_jax.errors import InputError
from calib_jax.predictions.tables.headers import squeezed
from calib_jax.predictions.tables.named_columns import Table

_TITLES = {
    *("total", "totals", "grandtotal", "subtotal", "sum", "mean", "means", "average", "avg"),
    *("median", "overall", "summe", "gesamt", "mittelwert", "moyenne", "promedio", "totaal"),
}
# These follow a mean, but alone they are as likely to name an example.
_FURTHER_TITLES = {"std", "sd", "stdev", "stddev", "standarddeviation", "min", "max", "count", "n"}


def refuse(table: Table, num_rows: int, used: Collection[int], class_names: Sequence[str]) -> None:
    """Looks for such a title in the last rows of the columns that aren't `used` as scores."""
    titles, used = _TITLES - {*map(squeezed, class_names)}, set(used)
    for index, column in enumerate(table.columns):
        if index in used or not column.is_plain(num_rows):
            continue
        try:
            cells = table.values(index)
        except InputError:  # not numbers or text
            continue
        start = num_rows
        while start and squeezed(str(cells[start - 1])) in titles | _FURTHER_TITLES:
            start -= 1
        rows = [row for row in range(start, num_rows) if squeezed(str(cells[row])) in titles]
        # In a column of words or ratings, "average" is a value like any other.
        if rows and start and sum(str(x) == str(cells[rows[0]]) for x in cells) == 1:
            raise InputError(
                f"{table.where(rows[0], [index])}: {str(cells[rows[0]])!r} looks like a summary of "
                "the rows above, not an example. Delete the row or, if it is an example, move it "
                "up from the end."
            )
