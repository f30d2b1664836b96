"""Keeps the benchmarks' figures in benchmarks/results/, and their tables in the manual."""

import functools
import importlib.metadata
import json
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from calib_jax._jax.platforms import num_cores

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"


@functools.cache
def machine() -> dict[str, Any]:
    """Asked of another process, so that this one never holds the accelerator."""
    words = [sys.executable, "-m", "benchmarks.records"]
    return json.loads(subprocess.run(words, capture_output=True, check=True).stdout)


def machines(saved: Iterable[dict[str, Any]]) -> str:
    """A paragraph for each machine that these records name."""
    return "".join(sorted({"\n\n{hardware}; {versions}.".format(**x["machine"]) for x in saved}))


def _describe() -> dict[str, Any]:
    import jax

    device, processors = jax.devices()[0], Path("/proc/cpuinfo")
    named = (
        re.search(r"model name\s*: (.*)", processors.read_text()) if processors.exists() else None
    )
    cores = "1 core" if num_cores() == 1 else f"{num_cores()} cores"
    host = f"{cores} of {named[1] if named else platform.processor()}"
    versions = [
        f"{name} {found.version}"
        for name in ("jax", "flax", "torch", "pillow")
        for found in importlib.metadata.distributions(name=name)
    ]
    return {
        "platform": device.platform,
        "hardware": host if device.platform == "cpu" else f"{device.device_kind} with {host}",
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def load(name: str) -> dict[str, Any]:
    path = ROOT / f"benchmarks/results/{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(name: str, key: str, record: Any) -> None:
    path = ROOT / f"benchmarks/results/{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({**load(name), key: record}, indent=1) + "\n")


def write_section(name: str, text: str, page: Path = PAGE) -> None:
    """Replaces what stands between `<!-- name -->` and `<!-- end -->`."""
    before, opening, rest = page.read_text().partition(f"<!-- {name} -->\n")
    page.write_text(f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    print(json.dumps(_describe()))
