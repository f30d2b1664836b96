"""The report's parts, with the most informative first."""

import dataclasses
import importlib.util
from typing import Any

from benchmarks import records
from benchmarks.training import timing
from benchmarks.training.comparisons import Row
from benchmarks.training.workload import Workload

_METHODS = ("ERM", "AutoLabel", "MIT-A")


def _against_pytorch(method: str, form: str) -> Row:
    return Row(method, (f"{form} PyTorch {method}",))


# The network, the batch size and the rows. WRN's contenders are too large to all fit at once.
COMPARISONS: dict[str, tuple[str, int, list[Row]]] = {
    "resnet18": (
        "resnet18",
        128,
        [
            *(_against_pytorch(x, form) for form in ("usual", "tuned") for x in _METHODS),
            Row("ERM", ("bare step",)),
            Row("AugMix", ("ERM",)),
        ],
    ),
    "wrn": (
        "wide_resnet",
        512,
        [_against_pytorch("ERM", "tuned"), Row("ERM in groups of 64", ("ERM",))],
    ),
    "wrn_autolabel": ("wide_resnet", 512, [_against_pytorch("AutoLabel", "tuned")]),
    "wrn_mit": ("wide_resnet", 512, [_against_pytorch("MIT-A", "tuned")]),
}
NAMES = ("learning", "agreement", "resnet18", "profile", "wrn", "wrn_autolabel", "wrn_mit")


def run(name: str, tiny: bool) -> dict[str, Any]:
    """Returns the part's record, with a `status` of passed, failed or measured."""
    if name in COMPARISONS:
        return _compare(name, tiny)
    from benchmarks.accelerator import checks
    from benchmarks.training import profile

    if name == "profile":
        return {"status": "measured", **profile.measure("ERM", _workload("resnet18", tiny))}
    return checks.learning(tiny) if name == "learning" else checks.agreement()


def _workload(name: str, tiny: bool) -> Workload:
    """The splits are 9 to 1, as in the AutoLabel paper."""
    (model, batch_size, _), platform = COMPARISONS[name], records.machine()["platform"]
    if tiny:
        return Workload(platform, "small", "float32", 128, 128, 8)
    held_out = 2560 if model == "resnet18" else 1024
    return Workload(platform, model, "bfloat16", batch_size, 9 * held_out, held_out)


def _compare(name: str, tiny: bool) -> dict[str, Any]:
    work, rows = _workload(name, tiny), COMPARISONS[name][2]
    if work.platform == "tpu" or not importlib.util.find_spec("torch"):
        rows = [row for row in rows if "PyTorch" not in row.against[0]]
    names = list(dict.fromkeys(name for row in rows for name in (row.ours, *row.against)))
    # Only one process can hold a TPU.
    in_one_process = work.platform == "tpu"
    timed = timing.take_turns(
        names, work, 1 if tiny else 3, side_by_side=True, in_one_process=in_one_process
    )
    return {"status": "measured", "workload": dataclasses.asdict(work), "contenders": timed}
