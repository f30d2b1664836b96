"""Shows where the time of one of our contenders goes on a CPU, by kind of compiled operation.

Pin it to one core (`taskset -c 0`): on several, the trace misses most of the convolutions' time.
"""

import argparse
import collections
import re
import tempfile
from pathlib import Path

import jax

from benchmarks.training import comparisons, timing

_KINDS = {
    "convolutions": r"conv(?!ert)",
    "matrix products": r"dot",
    "reductions": r"reduce|ynn_fusion",
    "loops and branches": r"while|cond",
    "copies and gathers": r"copy|transpose|concatenate|gather|scatter|pad|slice",
    "elementwise": r"",
}


def seconds_by_operation(trace: Path) -> collections.Counter[str]:
    """An operation that runs inside another, such as a loop, counts towards the outer one."""
    totals: collections.Counter[str] = collections.Counter()
    for plane in jax.profiler.ProfileData.from_file(str(trace)).planes:
        for line in plane.lines:
            busy_until = 0.0
            for event in sorted(line.events, key=lambda event: event.start_ns):
                if event.start_ns >= busy_until and "hlo_op" in dict(event.stats):
                    totals[event.name] += event.duration_ns / 1e9
                    busy_until = event.end_ns
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=comparisons.CONTENDERS)
    parser.add_argument("--model", default="small")
    parser.add_argument("--top", type=int, default=0, help="also list this many operations")
    flags = parser.parse_args()
    part = "pytorch_autolabel" if "AutoLabel" in flags.contender else "losses"
    work, _ = comparisons.workload_of(part, flags.model, "cpu")
    timing.prepare(flags.contender, work)
    timing.time_epoch()
    plain = min(timing.time_epoch() for _ in range(3))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            timing.time_epoch()
        operations = seconds_by_operation(next(Path(folder).rglob("*.xplane.pb")))
    kinds: collections.Counter[str] = collections.Counter()
    for name, seconds in operations.items():
        kinds[next(kind for kind, mark in _KINDS.items() if re.search(mark, name))] += seconds
    print(f"{1000 * plain / work.num_steps:.1f} ms a step, of which:")
    for name, seconds in [*kinds.most_common(), *operations.most_common(flags.top)]:
        print(f"{1000 * seconds / work.num_steps:9.2f} ms  {name}")


if __name__ == "__main__":
    main()
