"""`make accelerator-report`, on a CPU at a tiny size."""

import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT

from benchmarks.accelerator import parts

pytestmark = pytest.mark.slow


def report(output, *flags):
    words = [sys.executable, "-m", "benchmarks.accelerator", "--tiny", f"--output={output}", *flags]
    environment = {**os.environ, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(output.read_text())["parts"], done.stdout


def test_it_keeps_to_its_budget_resumes_and_runs_to_its_end(tmp_path):
    output = tmp_path / "report.json"
    saved, shown = report(output, "--seconds=1")
    assert {part["status"] for part in saved.values()} == {"out of time"} and "go on" in shown
    first, _ = report(output, "--parts", "agreement")
    saved, shown = report(output, "--seconds=3000")
    assert saved["agreement"] == first["agreement"] and "agreement..." not in shown
    assert [saved[name]["status"] for name in parts.NAMES] == ["passed"] * 2 + ["measured"] * 5
    assert len(saved["resnet18"]["contenders"]["bare step"]["seconds"]) == 1
    assert saved["profile"]["kinds"] and "test accuracies of deterministic" in shown
