"""The throughput tables, from the saved figures."""

from typing import Any

import numpy as np
from tabulate import tabulate

from benchmarks import records
from benchmarks.training import comparisons
from benchmarks.training.comparisons import PARTS, Row

Record = dict[str, Any]


def sections() -> dict[str, str]:
    saved = records.load("training_cpu")
    return {"cpu ratios": _ratios(saved), "cpu contenders": _contenders(saved)}


def ratio(row: Row, record: Record) -> str:
    """Round by round: the median, rounded down, and the range."""
    seconds = {name: np.array(found["seconds"]) for name, found in record["contenders"].items()}
    ratios = sum(seconds[name] for name in row.against) / seconds[row.ours]
    median = int(100 * np.median(ratios)) / 100
    return f"{median:.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def _ratios(saved: Record) -> str:
    models, lines = comparisons.MODELS, []
    for part in PARTS:
        by_pair: dict[tuple[str, str], dict[str, Row]] = {}
        for model in models:
            for row in comparisons.rows_of(part, model):
                by_pair.setdefault((row.ours, " + ".join(row.against)), {})[model] = row
        for pair, rows in by_pair.items():
            cells = [
                ratio(rows[model], record)
                if (record := saved.get(f"{model}/{part}"))
                else "not measured"
                for model in rows
            ]
            lines.append([*pair, *cells, *[""] * (len(models) - len(rows))])
    header = ["Ours", "Against", *(f"`{model}`" for model in models)]
    return _table(lines, header) + records.machines(saved.values())


def _contenders(saved: Record) -> str:
    lines = []
    for model in comparisons.MODELS:
        shown = set()
        for record in filter(None, (saved.get(f"{model}/{part}") for part in PARTS)):
            work = record["workload"]
            for name, found in record["contenders"].items():
                if name not in shown and not name.startswith("bare products"):  # it has no images
                    shown.add(name)
                    rates = [work["train_size"] / seconds for seconds in found["seconds"]]
                    lines.append(
                        [
                            f"`{model}`",
                            name,
                            "{train_size:,} / {validation_size:,} / {batch_size}".format(**work),
                            "{:,.0f} ({:,.0f} to {:,.0f})".format(*np.quantile(rates, [0.5, 0, 1])),
                            f"{found['compile_seconds']:.1f} s",
                            f"{found['peak_bytes'] / 1e6:,.0f} MB",
                        ]
                    )
    header = [
        "Network",
        "Contender",
        "Train / validation / batch",
        "Images a second",
        "Compiling",
        "Peak memory",
    ]
    return _table(lines, header) if lines else "Not measured."


def _table(lines: list[list[str]], header: list[str]) -> str:
    return tabulate(lines, header, "github", disable_numparse=True)
