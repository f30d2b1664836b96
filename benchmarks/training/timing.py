"""Times contenders in turns. Each has a process of its own, for its own allocator and memory."""

import concurrent.futures
import contextlib
import importlib
import io
import itertools
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.training.comparisons import CONTENDERS
from benchmarks.training.workload import Epoch, Workload

_epochs: dict[str, Epoch] = {}  # of this process's contenders


def take_turns(
    names: Sequence[str],
    work: Workload,
    rounds: int,
    *,
    side_by_side: bool = False,
    in_one_process: bool = False,
) -> dict[str, dict[str, Any]]:
    """For each contender: each round's seconds, the first epoch's excess, and peak memory.

    With `side_by_side`, the first epochs, which compile, all run at once. Later ones never do.
    """
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = [
            stack.enter_context(concurrent.futures.ProcessPoolExecutor(1, spawn))
            for _ in names[: 1 if in_one_process else None]
        ]
        workers = dict(zip(names, itertools.cycle(pools)))
        for prepared in [worker.submit(prepare, name, work) for name, worker in workers.items()]:
            prepared.result()
        seconds: dict[str, list[float]] = {name: [] for name in names}
        if side_by_side:
            firsts = {name: worker.submit(time_epoch, name) for name, worker in workers.items()}
            seconds = {name: [first.result()] for name, first in firsts.items()}
        for number in range(int(side_by_side), rounds + 1):
            for name in names[:: -1 if number % 2 else 1]:  # so that drift favours nobody
                seconds[name].append(workers[name].submit(time_epoch, name).result())
        return {
            name: {
                "seconds": later,
                "compile_seconds": max(first - statistics.median(later), 0),
                "peak_bytes": workers[name].submit(_peak_bytes, name).result(),
            }
            for name, (first, *later) in seconds.items()
        }


def prepare(name: str, work: Workload) -> None:
    _, function, keywords = CONTENDERS[name]
    with contextlib.redirect_stderr(io.StringIO()):  # a short split lacks classes, and says so
        _epochs[name] = getattr(_module(name), function)(work, **keywords)


def time_epoch(name: str) -> float:
    started = time.perf_counter()
    _epochs[name]()
    return time.perf_counter() - started


def _peak_bytes(name: str) -> int:
    """Of the accelerator if there is one, and else of the whole process."""
    del _epochs[name]  # ends a contender's own workers
    on_device = getattr(_module(name), "peak_device_bytes", lambda: None)()
    unit = 1 if sys.platform == "darwin" else 1024
    return on_device or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _module(name: str) -> Any:
    return importlib.import_module(f"benchmarks.training.{CONTENDERS[name].module}")
