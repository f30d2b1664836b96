"""Measures the audit's error rates by simulation, and writes them into docs/metrics.md.

python -m benchmarks.error_rates

Each design's result is saved in benchmarks/results/error_rates.json as soon as it is known, and a
saved one is not run again. Delete that file to start afresh. To measure the power of another
version, put its calib_jax/ folder alone in DIR and run:

PYTHONPATH=DIR:. python -P -m benchmarks.error_rates --power_of NAME
"""

import argparse
import functools

from tabulate import tabulate

from benchmarks import records
from benchmarks.error_rates import designs, rates
from calib_jax._utils.storage import Json
from calib_jax.metrics.definitions import METRICS

_NAME, _CURRENT = "error_rates", "This version"


def rates_table(saved: Json) -> str:
    rows = []
    for title in (*designs.CALIBRATED, *designs.MISCALIBRATED):
        result = saved[title]
        name, lowest = min(result["coverage"].items(), key=lambda item: item[1])
        metric = METRICS[name.removeprefix("group/")].title
        where = " in a group" if name.startswith("group/") else ""
        rows.append(
            [
                title,
                f"{result['miscalibrated']:.1%}",
                f"{result['too_few_rows']:.0%}",
                f"{result['coverage']['accuracy']:.1%}",
                f"{lowest:.1%}, {metric}{where}",
                f"{max(result['paired_false_alarms'].values()):.1%}",
            ]
        )
    header = ["Design", "Called miscalibrated", "Too few rows", "Accuracy's coverage"]
    return _table(rows, [*header, "Lowest coverage", "Paired false alarms"])


def power_table(saved: Json) -> str:
    versions = sorted({key.partition(": ")[0] for key in saved if ": " in key})
    rows = [
        [title, *(f"{saved[f'{x}: {title}']['miscalibrated']:.1%}" for x in versions)]
        for title in designs.PLAIN
    ]
    return _table(rows, ["Independent, unweighted rows", *versions])


def _table(rows: list[list[str]], header: list[str]) -> str:
    return tabulate(rows, header, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--power_of", help="measure only the power, and save it under this name")
    flags = parser.parse_args()
    jobs = {
        f"{flags.power_of or _CURRENT}: {title}": functools.partial(rates.verdict_rates, x, title)
        for title, x in designs.PLAIN.items()
    }
    if not flags.power_of:
        for title, x in (designs.CALIBRATED | designs.MISCALIBRATED).items():
            is_calibrated = title in designs.CALIBRATED
            jobs[title] = functools.partial(rates.all_rates, x, title, is_calibrated=is_calibrated)
    options = {"repeats": flags.repeats, "seed": flags.seed}
    for key, job in jobs.items():
        if not options.items() <= records.load(_NAME).get(key, {}).items():
            records.save(_NAME, key, options | job(**options))
            print(f"Finished {key}", flush=True)
    if not flags.power_of:
        page, saved = records.ROOT / "docs/metrics.md", records.load(_NAME)
        records.write_section("error rates", rates_table(saved), page)
        records.write_section("power", power_table(saved), page)


if __name__ == "__main__":
    main()
