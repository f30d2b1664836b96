"""A comparison's results in sentences, for the terminal and the page alike."""

from collections.abc import Callable

from calib_jax.audit.comparison import Comparison
from calib_jax.audit.reports import display
from calib_jax.audit.reports.paragraphs import Lines, joined


def as_text(comparison: Comparison, reword: Callable[[str], str] = str) -> str:
    table = display.comparison_table(comparison.record, comparison.settings.level)
    return joined([what_was_compared(comparison), table, [footnote(comparison)]], reword)


def what_was_compared(comparison: Comparison) -> Lines:
    a, b = map(display.what_was_read, comparison.all_rows)
    return [f"A: {a[0]}", *a[1:], f"B: {b[0]}", *b[1:]]


def footnote(comparison: Comparison) -> str:
    return (
        f"* differs by more than the noise of these {len(comparison.a.labels):,} examples. Each "
        "row is a test of its own, and none counts the noise between training runs."
    )
