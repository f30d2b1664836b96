"""A small finished study, and shortcuts for reading its tables."""

import csv
import functools
import io
import json

from helpers import SMALL

import calib_jax
from calib_jax.cli import main
from calib_jax.studies import plans

AWKWARD = "=a_b & 5% |<i>$x$ \N{GREEK SMALL LETTER PSI} \N{GREATER-THAN OR EQUAL TO}"
KEYS = {
    **SMALL,
    "evaluation.corruptions": "generated",
    "evaluation.corruption_types": "contrast",
    "evaluation.save_logits": True,
}
STUDY = {
    "variants": {
        "ERM": "quickstart/deterministic",
        "ERM + TS": {"scaled": "ERM"},
        AWKWARD: {
            "config": "quickstart/deterministic:label_smoothing",
            "sweep": {"method.smoothing": [0.1, 0.6]},
            "select": "negative_log_likelihood",
        },
    },
    "seeds": [0, 1],
    "keys": KEYS,
}


def write_study(folder, study):
    (folder / "study.py").write_text(f"def get_study():\n    return {study!a}\n")
    return str(folder / "study.py")


@functools.cache
def finished_study(base):
    """Trained once, and in this process, which is quicker than a sweep's."""
    (root := base / "shared_study").mkdir()
    plan = plans.plan(write_study(root, STUDY), {})
    for run in plan.runs:
        calib_jax.train(run.config, root / "runs" / run.folder)
    assert main(["sweep", str(root / "study.py"), f"--output_dir={root}/runs"]) == 0
    return root / "runs"


def table(capsys, *words):
    capsys.readouterr()
    assert main(["table", *map(str, words)]) == 0
    return capsys.readouterr().out


def rows(capsys, *words):
    return list(csv.DictReader(io.StringIO(table(capsys, *words, "--format=csv"))))


def results(root, pattern, key):
    return [json.loads(p.read_text())[key] for p in sorted(root.glob(f"{pattern}/*/results.json"))]


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
