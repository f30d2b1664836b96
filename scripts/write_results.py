"""Rebuilds the tables of baselines/cifar/README.md and docs/performance.md from saved results."""

import collections
import re
from pathlib import Path

from benchmarks import records, scaling
from benchmarks.accelerator import sections as accelerator
from benchmarks.training import tables as throughput
from calib_jax.studies import claims, formats, study_results, summary, tables
from calib_jax.studies.verdict_rule import FAILS, HOLDS, NO_DIFFERENCE, UNDECIDED

PAGE = Path(__file__).parents[1] / "baselines/cifar/README.md"
# <!-- FILE KIND -->, perhaps with `| baseline: A | rows: B; C | metrics: d | setting: E` in it
_SECTION = re.compile(
    r"(<!-- (\w+) (means|gains|verdicts)([^\n]*) -->\n).*?(<!-- end -->)", re.DOTALL
)


def rebuilt() -> str:
    def fill(match: re.Match[str]) -> str:
        opening, name, kind, options, closing = match.groups()
        pairs = (option.split(": ", 1) for option in options.split(" | ")[1:])
        asked = {key: words.split("; ") for key, words in pairs}
        found = study_results.read(PAGE.parent / f"figures/{name}.json", asked.get("metrics"))
        if kind == "verdicts":
            table = tables.verdict_table(claims.verdicts(found))
            return f"{opening}{formats.markdown_grid(table)}\n{closing}"
        blocks = summary.summarize(found, *asked.get("baseline", []))
        blocks = [x for x in blocks if x.setting in asked.get("setting", [x.setting])]
        table = list(tables.tables(blocks))[kind == "gains"]
        if "rows" in asked:
            rows = [row for row in table.rows if row[0].split(" vs ")[0] in asked["rows"]]
            table = table._replace(rows=rows)
        return f"{opening}{formats.markdown_grid(table)}\n{closing}"

    return _SECTION.sub(fill, PAGE.read_text())


def verdict_summary() -> str:
    """For the README: the claims under each verdict, with the settings in which they got it."""
    files = sorted(PAGE.parent.glob("figures/claims_*.json"))
    verdicts = [x for file in files for x in claims.verdicts(study_results.read(file))]
    lines = []
    for outcome in (HOLDS, FAILS, NO_DIFFERENCE, UNDECIDED):
        settings = collections.defaultdict(list)
        for verdict in verdicts:
            if verdict.outcome == outcome:
                settings[verdict.name].append(verdict.setting)
        if names := [f"{name} ({', '.join(x)})" for name, x in settings.items()]:
            lines.append(f"  - **{outcome.capitalize()}:** {'; '.join(names)}.")
    return "\n".join(lines)


def performance_sections() -> dict[str, str]:
    return {
        **throughput.sections(),
        "scaling": scaling.section(),
        accelerator.NAME: accelerator.from_saved(),
    }


if __name__ == "__main__":
    PAGE.write_text(rebuilt())
    records.write_section("verdicts", verdict_summary(), records.ROOT / "README.md")
    for name, text in performance_sections().items():
        records.write_section(name, text)
