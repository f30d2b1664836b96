"""Measures start-up, growth with the data and the epochs, streaming memory, and checkpoints."""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tabulate import tabulate

from benchmarks import records

COMMAND = [sys.executable, "-m", "calib_jax"]
Lines = list[tuple[str, str]]


def start_up(folder: Path) -> Lines:
    def first_step(number: int) -> float:
        flags = ["--config=quickstart/autolabel"]
        code = "from benchmarks.scaling import until_first_step as run; run()"
        return _seconds([sys.executable, "-c", code, *flags, f"--output_dir={folder}/{number}"])

    first_step(0)  # warms the cache
    steps, helps = (
        [first_step(n) for n in (1, 2, 3)],
        [_seconds([*COMMAND, "--help"]) for _ in range(5)],
    )
    return [
        ("The quickstart's first step, with a warm cache", _spread(steps)),
        ("`calib-jax --help`", _spread(helps)),
    ]


def until_first_step() -> None:
    from calib_jax.cli import main
    from calib_jax.training.progress import Progress

    Progress.advance = lambda self: os._exit(0)  # type: ignore[method-assign]
    main(["train", *sys.argv[1:]])


def growth(folder: Path) -> Lines:
    lines = []
    for size, epochs in ((5_000, 4), (50_000, 2), (500, 100)):
        rng = np.random.default_rng(0)
        pixels = rng.integers(256, size=(size, 32, 32, 3), dtype=np.uint8)
        np.savez(file := folder / f"{size}.npz", images=pixels, labels=np.arange(size) % 10)
        flags = [
            "--config=custom/autolabel",
            f"--config.num_epochs={epochs}",
            "--config.batch_size=128",
        ]
        seconds, memory = zip(*_epochs(folder / str(size), file, flags), strict=True)
        if epochs < 100:
            found = f"{statistics.median(seconds[1:]):.1f} s an epoch, {memory[-1]}"
            lines.append((f"AutoLabel on {size:,} images", found))
        else:
            lines.append(
                (
                    f"AutoLabel on {size} images, at epochs 10, 50 and 100",
                    ", ".join(memory[i] for i in (9, 49, 99)),
                )
            )
    return lines


def streaming(folder: Path) -> Lines:
    lines = []
    for size in (2_000, 20_000):
        rng = np.random.default_rng(0)
        for index in range(size):
            path = folder / f"photos{size}/{index % 10}/{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).resize(
                (128, 128)
            ).save(path)
        flags = ["--config=custom/deterministic", "--config.num_epochs=1", "--config.model.width=2"]
        flags += ["--config.data.streaming=True", "--config.data.image_size=128"]
        flags += ["--config.evaluation.batch_size=32"]  # which both validation splits fill
        ((_, memory),) = _epochs(folder / str(size), folder / f"photos{size}", flags)
        pixels = f"{size * 128 * 128 * 3 / 1e6:.0f} MB of pixels"
        lines.append((f"An epoch that streams {size:,} JPEG files ({pixels})", memory))
    return lines


def checkpoints(folder: Path) -> Lines:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        blocked, whole = zip(*pool.submit(_time_saves, folder).result(), strict=True)
    share = f"{statistics.median(whole) / 300:.2%} of the 300 s between saves"
    return [
        ("Saving WRN-28-10's state: training waits", _spread(blocked)),
        ("The same, until it is on the disk", f"{_spread(whole)}: {share}"),
    ]


def _time_saves(folder: Path) -> list[tuple[float, float]]:
    import jax
    from etils import epath

    from calib_jax import models
    from calib_jax._jax import placement
    from calib_jax.training.checkpoints import Writer

    shapes = jax.eval_shape(
        models.wide_resnet(10).init, jax.random.key(0), np.zeros((1, 32, 32, 3))
    )
    rng = np.random.default_rng(0)
    state: Any = {"variables": shapes, "training": {"momentum": shapes["params"]}}
    state = jax.device_put(jax.tree.map(lambda x: rng.standard_normal(x.shape, "float32"), state))
    found = []
    with Writer(epath.Path(folder), 300) as writer:
        for step in range(5):
            started = time.perf_counter()
            writer.save(step, placement.to_host(state), {})
            blocked = time.perf_counter() - started
            writer.wait()
            found.append((blocked, time.perf_counter() - started))
    return found


def _epochs(run: Path, data: Path, flags: list[str]) -> Iterator[tuple[float, str]]:
    """Each epoch's seconds, with the process's peak memory so far. It reads Linux's /proc."""
    words = [*COMMAND, "train", *flags, f"--data_dir={data}", f"--output_dir={run}"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        peaks = []
        for line in process.stdout or ():
            if line.startswith("epoch"):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks.append(f"{int(status.split('VmHWM:')[1].split()[0]) * 1024 / 1e6:,.0f} MB")
    history = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return zip((line["seconds"] for line in history), peaks, strict=True)


def _seconds(words: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(words, check=True, capture_output=True)
    return time.perf_counter() - started


def _spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def section() -> str:
    saved = records.load("scaling").values()
    lines = [[*line, part["machine"]["hardware"]] for part in saved for line in part["lines"]]
    table = tabulate(lines, ["", "Measured", "On"], "github", disable_numparse=True)
    return table + records.machines(saved)


def main() -> None:
    parts = {part.__name__: part for part in (start_up, growth, streaming, checkpoints)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            lines = parts[name](Path(folder))
        records.save("scaling", name, {"machine": records.machine(), "lines": lines})
        print(*(": ".join(line) for line in lines), sep="\n", flush=True)
    records.write_section("scaling", section())


if __name__ == "__main__":
    main()
