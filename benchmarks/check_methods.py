"""Trains every variant briefly on whatever device is present, and says whether each learns."""

import argparse
import contextlib
import io
import math
import sys
import tempfile
import time
import traceback
from typing import Any

import jax

import calib_jax
from calib_jax.studies.plans import Run, plan

LEAST_ACCURACY = 0.5  # chance is 0.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--only", default="", help="the start of a name, such as mit")
    flags = parser.parse_args()
    print(f"On {jax.device_count()} x {jax.devices()[0].device_kind}, in {flags.dtype}")
    keys = {"dtype": flags.dtype, "num_epochs": "2", "data.test_size": "500"}
    if not (runs := [x for x in plan("variants", keys).runs if x.variant.startswith(flags.only)]):
        parser.error(f"No variant's name starts with {flags.only!r}.")
    return int(not all([learns(run) for run in runs]))  # noqa: C419 (all are to be tried)


def learns(run: Run) -> bool:
    started, accuracy = time.perf_counter(), accuracy_of(run.config)
    verdict = "learns" if accuracy >= LEAST_ACCURACY else "FAILED"
    print(f"{run.variant:40} {accuracy:6.1%} {verdict} {time.perf_counter() - started:5.0f} s")
    return accuracy >= LEAST_ACCURACY


def accuracy_of(config: dict[str, Any]) -> float:
    """The test accuracy after training, or NaN if that fails."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        try:
            return calib_jax.train(config, folder)["test/accuracy"]
        except Exception:
            traceback.print_exc()
            return math.nan


if __name__ == "__main__":
    sys.exit(main())
