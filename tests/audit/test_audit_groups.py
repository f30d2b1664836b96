"""An audit by group, with weights, and with clusters."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from detectors import detector, save

from calib_jax.audit import readers
from calib_jax.audit.held_out_rows import split_rows
from calib_jax.predictions.readers.options import ReadOptions


def test_errors_that_cancel_between_sites_are_found(audit):
    sites = [detector(2000, 0.7, 1, site="north"), detector(2000, 0.3, 2, site="South")]
    file = save(pd.concat([*sites, detector(3, site="south "), detector(4, site="")]))
    assert audit(file)["miscalibrated"] is False
    found = audit(file, "--group_column=Site")
    outcomes = {
        name: (x["num_examples"], x["miscalibrated"]) for name, x in found["groups"].items()
    }
    assert outcomes == {"(empty)": (4, None), "north": (2000, True), "South": (2003, True)}
    assert found["miscalibrated"] and f"The worst is {found['worst_group']!r}" in found["verdict"]
    assert (
        "too few rows to tell in 1 of the 3" in found["verdict"]
        and "merged" in found["warnings"][0]
    )
    alone = audit(save(sites[0]))
    for key in ("ece_interval", "roc_auc", "noise_floor", "brier"):
        assert found["groups"]["north"][key] == alone[key]


def test_many_calibrated_groups_raise_no_alarm_and_one_bad_group_does(audit):
    frame = detector(3600, site=np.arange(3600) % 12)
    assert audit(save(frame), "--group_column=site")["miscalibrated"] is False
    frame.loc[frame.site == 7, "prob"] **= 0.2
    found = audit(save(frame), "--group_column=site")
    assert [name for name, x in found["groups"].items() if x["miscalibrated"]] == ["7"]


def test_whole_weights_equal_repeated_rows_through_the_command(audit):
    weights = np.random.default_rng(0).integers(4, size=600)
    test, fit = (detector(600, 0.2, seed, w=weights) for seed in (0, 1))
    flags = [
        "--validation=fit.csv",
        "--calibrator=svs",
        "--per_class",
        "--decision_threshold=costs=1,5",
    ]
    save(fit, "fit.csv")
    weighted = audit(save(test), *flags, "--weight_column=w")
    save(fit.loc[fit.index.repeat(weights)], "fit.csv")
    repeated = audit(save(test.loc[test.index.repeat(weights)]), *flags)
    assert weighted["effective_num_examples"] == pytest.approx(
        weights.sum() ** 2 / (weights @ weights)
    )
    assert weighted["confusion_matrix"] == repeated["confusion_matrix"]
    for key in (x for x in repeated if f"{x}_interval" in repeated):
        assert weighted[key] == pytest.approx(repeated[key], abs=1e-5), key
    assert weighted["per_class"][1]["ece"] == pytest.approx(repeated["per_class"][1]["ece"])


def test_a_patients_rows_stay_together_and_count_once(audit):
    patients = detector(300, patient=[f"{i:04}" for i in range(300)])
    file = save(patients.loc[patients.index.repeat(20)])
    assert (
        audit(file)["miscalibrated"]
        and not audit(file, "--cluster_column=patient")["miscalibrated"]
    )
    rows = readers.read_scored(Path(file), ReadOptions(cluster_column="patient"))
    first, second = (set(rows.clusters.codes[x]) for x in split_rows(rows, 0.3, 0))
    assert (len(first), len(second), first & second) == (90, 210, set())
    found = audit(file, "--cluster_column=patient", "--split", "--coverage=0.8")
    assert (found["num_clusters"], found["set_threshold_rows"]) == (150, 75)
