"""Shows where the time of one of our contenders goes, by kind of compiled operation.

On a CPU, pin it to one core (`taskset -c 0`): on several, the trace misses most convolutions.
"""

import argparse
import collections
import re
import tempfile
from pathlib import Path
from typing import Any

import jax

from benchmarks.training import comparisons, timing
from benchmarks.training.workload import Workload

_KINDS = {
    "convolutions": r"conv(?!ert)|cudnn",
    "matrix products": r"dot|gemm|cublas",
    "reductions": r"reduce|ynn_fusion",
    "loops and branches": r"while|cond",
    "copies and gathers": r"copy|transpose|concatenate|gather|scatter|pad|slice",
    "elementwise": r"",
}


def seconds_by_operation(trace: Path) -> collections.Counter[str]:
    """An operation that runs inside another, such as a loop, counts towards the outer one."""
    totals: collections.Counter[str] = collections.Counter()
    planes = list(jax.profiler.ProfileData.from_file(str(trace)).planes)
    for plane in [x for x in planes if x.name.startswith("/device:")] or planes:
        for line in plane.lines:
            busy_until = 0.0
            for event in sorted(line.events, key=lambda event: event.start_ns):
                stats = dict(event.stats)
                is_operation = "hlo_op" in stats or line.name == "XLA Ops"  # the latter on a TPU
                if event.start_ns >= busy_until and is_operation:
                    # A GPU's events are named after their kernels.
                    totals[f"{stats.get('hlo_op', '')} {event.name}"[:120].strip()] += (
                        event.duration_ns / 1e9
                    )
                    busy_until = event.end_ns
    return totals


def measure(contender: str, work: Workload) -> dict[str, Any]:
    """Milliseconds a step: in all, by kind, and for the 30 slowest operations."""
    timing.prepare(contender, work)
    timing.time_epoch(contender)
    plain = min(timing.time_epoch(contender) for _ in range(3))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            timing.time_epoch(contender)
        operations = seconds_by_operation(next(Path(folder).rglob("*.xplane.pb")))
    kinds: collections.Counter[str] = collections.Counter()
    for name, seconds in operations.items():
        kinds[next(kind for kind, mark in _KINDS.items() if re.search(mark, name))] += seconds
    scale = 1000 / work.num_steps
    return {
        "milliseconds": scale * plain,
        "kinds": {name: scale * seconds for name, seconds in kinds.most_common()},
        "operations": {name: scale * seconds for name, seconds in operations.most_common(30)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=comparisons.CONTENDERS)
    parser.add_argument("--model", default="small")
    parser.add_argument("--top", type=int, default=0, help="also list this many operations")
    flags = parser.parse_args()
    part = "pytorch_autolabel" if "AutoLabel" in flags.contender else "losses"
    work, _ = comparisons.workload_of(part, flags.model)
    profile = measure(flags.contender, work)
    print(f"{profile['milliseconds']:.1f} ms a step, of which:")
    for name, time in [*profile["kinds"].items(), *[*profile["operations"].items()][: flags.top]]:
        print(f"{time:9.2f} ms  {name}")


if __name__ == "__main__":
    main()
