"""The report as Markdown, for the terminal and for docs/performance.md."""

from typing import Any

from tabulate import tabulate

from benchmarks import records
from benchmarks.accelerator.parts import COMPARISONS
from benchmarks.training import tables

NAME = "accelerator report"
_NOT_MEASURED = "not measured"


def from_saved() -> str:
    reports = [records.load(f"accelerator_{platform}") for platform in ("gpu", "tpu")]
    return "\n\n".join(map(render, filter(None, reports))) or "No accelerator has been measured."


def render(report: dict[str, Any]) -> str:
    parts, lines = report["parts"], []
    for name, (model, batch_size, rows) in COMPARISONS.items():
        part = parts.get(name, {})
        for row in rows:
            is_timed = {row.ours, *row.against} <= part.get("contenders", {}).keys()
            ratio = tables.ratio(row, part) if is_timed else _status(part)
            work = part.get("workload", {"model": model, "batch_size": batch_size})
            network = "`{model}`, batch {batch_size}".format(**work)
            lines.append([network, row.ours, row.against[0], ratio])
    header = ["Network", "Ours", "Against", "Ratio"]
    findings = [
        f"- Every family learns: {_learning(parts.get('learning', {}))}.",
        f"- Its arithmetic agrees with the CPU's: {_agreement(parts.get('agreement', {}))}.",
        f"- Where an ERM step's time goes: {_profile(parts.get('profile', {}))}.",
    ]
    machine = records.machines([report]) if "machine" in report else ""
    grid = tabulate(lines, header, "github", disable_numparse=True)
    return "\n".join([grid, "", *findings]) + machine


def _status(part: dict[str, Any]) -> str:
    return "**failed**" if part.get("status") == "failed" else _NOT_MEASURED


def _learning(part: dict[str, Any]) -> str:
    if "accuracy" not in part:
        return _status(part)
    accuracies = ", ".join(f"{name} {value:.1%}" for name, value in part["accuracy"].items())
    return f"{part['status']}, with test accuracies of {accuracies}"


def _agreement(part: dict[str, Any]) -> str:
    if "metrics" not in part:
        return _status(part)
    return (
        f"{part['status']}; metrics differ by up to {max(part['metrics'].values()):.1e}, and up to "
        f"{max(part['operations'].values()):.2%} of pixels by over one grey level"
    )


def _profile(part: dict[str, Any]) -> str:
    if "kinds" not in part:
        return _status(part)
    kinds = ", ".join(f"{kind} {time:.2f}" for kind, time in part["kinds"].items())
    return f"{part['milliseconds']:.2f} ms, with the device's time in {kinds}"
