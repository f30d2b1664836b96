"""Checks and times calib_jax on this machine's device, within a budget of time.

Each part is saved as it ends. Run it again to go on with those that are missing or that failed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import records
from benchmarks.accelerator import parts, sections
from calib_jax._utils import storage


def main() -> int:
    flags = _parse_flags()
    if flags.worker:
        result = parts.run(flags.worker, flags.tiny)
        flags.output.write_text(json.dumps(result))
        return 0
    deadline = time.monotonic() + flags.seconds
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the parts' processes share the device
    machine = records.machine()
    default = records.ROOT / f"benchmarks/results/accelerator_{machine['platform']}.json"
    path = flags.output or default
    report = {"machine": machine, "tiny": flags.tiny, "parts": {}}
    if path.exists() and not flags.restart:
        saved = json.loads(path.read_text())
        if (saved["machine"], saved["tiny"]) != (machine, flags.tiny):
            sys.exit(f"{path} is of another machine or size. Add --restart, or give an --output.")
        report = saved
    for name in flags.parts:
        if report["parts"].get(name, {}).get("status") not in ("passed", "measured"):
            print(f"{name}...", flush=True)
            report["parts"][name] = _run_part(name, flags.tiny, deadline - time.monotonic())
            storage.write_atomically(storage.absolute(path), json.dumps(report, indent=1).encode())
    print(sections.render(report))
    if path == default and machine["platform"] != "cpu" and not flags.tiny:
        records.write_section(sections.NAME, sections.from_saved())
    statuses = {report["parts"][name]["status"] for name in flags.parts}
    if "out of time" in statuses:
        print("The time ran out. Run the same command again to go on.")
    return int("failed" in statuses)


def _run_part(name: str, tiny: bool, seconds: float) -> dict[str, Any]:
    """In a process group of its own, so that running out of time also ends its contenders."""
    started = time.monotonic()
    if seconds <= 0:
        return {"status": "out of time"}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        words = [sys.executable, "-m", __package__, f"--worker={name}", f"--output={result}"]
        process = subprocess.Popen([*words, *(["--tiny"] if tiny else [])], start_new_session=True)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return {"status": "out of time"}
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        record = {"status": "failed"} if status else json.loads(result.read_text())
    return record | {"seconds": round(time.monotonic() - started, 1)}


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=570, help="The time budget (default: 570).")
    add("--parts", nargs="+", choices=parts.NAMES, default=parts.NAMES, help="Run only these.")
    add("--output", type=Path, help="The report's JSON (default: in benchmarks/results/).")
    add("--restart", action="store_true", help="Discard the saved parts.")
    add("--tiny", action="store_true", help="Use sizes that only show that the report runs.")
    add("--worker", help=argparse.SUPPRESS)
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
