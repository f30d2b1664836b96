"""Measures training throughput on a CPU, and writes JSON and the tables of docs/performance.md."""

import argparse
import dataclasses
import os
import tempfile
import time

from benchmarks import records
from benchmarks.training import comparisons, tables, timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=comparisons.PARTS, default=comparisons.PARTS)
    parser.add_argument("--models", nargs="+", choices=comparisons.MODELS)
    parser.add_argument("--rounds", type=int)
    flags = parser.parse_args()
    os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    compiled = tempfile.TemporaryDirectory()  # so each compiles from nothing, in its first part
    for variable in ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[variable] = compiled.name
    machine = records.machine()
    for model in flags.models or comparisons.MODELS:
        for part in flags.parts:
            started = time.perf_counter()
            work, rounds = comparisons.workload_of(part, model)
            rows = comparisons.rows_of(part, model)
            names = list(dict.fromkeys(name for row in rows for name in (row.ours, *row.against)))
            found = timing.take_turns(names, work, flags.rounds or rounds)
            record = {"machine": machine, "workload": dataclasses.asdict(work), "contenders": found}
            records.save("training_cpu", f"{model}/{part}", record)
            for row in rows:
                print(model, row.ours, "/", " + ".join(row.against), tables.ratio(row, record))
            print(f"({part} took {time.perf_counter() - started:.0f} s)", flush=True)
    for name, text in tables.sections().items():
        records.write_section(name, text)


if __name__ == "__main__":
    main()
