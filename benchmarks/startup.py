"""Times `calib-jax evaluate` on 1,000 rows against importing NumPy, pandas and scipy.stats.

Each is a new process. They take turns, and each figure is a median. It runs in the light install.
"""

import compileall
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from tabulate import tabulate

import calib_jax

NUM_ROWS, NUM_CLASSES, ROUNDS = 1000, 10, 9


def write_predictions(path: Path) -> None:
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(NUM_ROWS, NUM_CLASSES))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    table = pd.DataFrame(special.softmax(1.5 * logits, axis=1)).add_prefix("prob_")
    table.assign(label=labels).to_csv(path, index=False)


def seconds(arguments: list[str]) -> np.ndarray:
    """The wall-clock time and the CPU time of Python with these arguments."""

    def clocks() -> np.ndarray:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])

    started = clocks()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return clocks() - started


def main() -> None:
    compileall.compile_dir(Path(calib_jax.__file__).parent, quiet=1)  # as pip does on installing
    with tempfile.TemporaryDirectory() as folder:
        write_predictions(path := Path(folder, "predictions.csv"))
        commands = (
            ["-c", "import numpy, pandas, scipy.stats"],
            ["-m", "calib_jax", "evaluate", str(path)],
        )
        times = [list(map(seconds, commands)) for _ in range(1 + ROUNDS)]
    imports, evaluate = np.median(times[1:], axis=0)  # the first round fills the caches
    rows = [
        ["Importing NumPy, pandas and scipy.stats (s)", *imports],
        [f"`calib-jax evaluate` on {NUM_ROWS:,} rows (s)", *evaluate],
        ["Ratio", *(evaluate / imports)],
    ]
    print(tabulate(rows, ["", "Wall clock", "CPU"], tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
