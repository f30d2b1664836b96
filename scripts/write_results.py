"""Rebuilds the tables of baselines/cifar/README.md from the figures beside it."""

import re
from pathlib import Path

from calib_jax.studies import figures, formats, summary, tables

PAGE = Path(__file__).parents[1] / "baselines/cifar/README.md"
# <!-- FILE means -->, <!-- FILE gains -->, or <!-- FILE gains: BASELINE: ROW; ROW -->
_SECTION = re.compile(
    r"(<!-- (\w+) (means|gains)(?:: ([^:\n]+): ([^\n]+))? -->\n).*?(<!-- end -->)", re.DOTALL
)


def rebuilt() -> str:
    def fill(match: re.Match[str]) -> str:
        opening, name, kind, baseline, rows, closing = match.groups()
        blocks = summary.summarize(figures.read(PAGE.parent / f"figures/{name}.json"), baseline)
        table = list(tables.tables(blocks))[kind == "gains"]
        if rows:
            table = table._replace(
                rows=[x for x in table.rows if x[0].split(" vs ")[0] in rows.split("; ")]
            )
        return f"{opening}{formats.markdown_grid(table)}\n{closing}"

    return _SECTION.sub(fill, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(rebuilt())
