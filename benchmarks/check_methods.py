"""Trains every variant briefly on whatever device is present, and says whether each learns."""

import argparse
import contextlib
import io
import sys
import tempfile
import time

import jax

import calib_jax
from calib_jax.studies.planning import plan

LEAST_ACCURACY = 0.5  # chance is 0.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--only", default="", help="the start of a name, such as mit")
    flags = parser.parse_args()
    print(f"On {jax.device_count()} x {jax.devices()[0].device_kind}, in {flags.dtype}")
    keys = {"dtype": flags.dtype, "num_epochs": "2", "data.test_size": "500"}
    failures = 0
    for run in plan("variants", keys).runs:
        if run.variant.startswith(flags.only):
            started = time.perf_counter()
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                accuracy = calib_jax.train(run.config, folder)["test/accuracy"]
            failures += accuracy < LEAST_ACCURACY
            verdict = "FAILED" if accuracy < LEAST_ACCURACY else "learns"
            print(
                f"{run.variant:32} {accuracy:6.1%} {verdict} {time.perf_counter() - started:5.0f} s"
            )
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
