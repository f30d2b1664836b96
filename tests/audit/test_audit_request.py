"""An audit's options, as flags and as keywords, and its limits."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from detectors import detector, save

import calib_jax
from calib_jax.cli import main


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--weight_column=signed", "row 2, column 'signed': the weight '-1' is negative"),
        ("--weight_column=gappy", "row 3, column 'gappy': the cell is empty or holds NaN"),
        ("--group_column=hospital", "no column 'hospital' for --group_column"),
        ("--group_column=patient", "100 different values in 100 rows"),
        ("--cluster_column=gappy", "the cluster is missing"),
        ("--prior=0.2,0.3,0.5", "each of the 2 classes"),
        ("--prior=ill=0.2", "names 'ill'"),
        ("--prior=missing.csv", "neither a file nor"),
        ("--fail_above=eec=0.1", "Did you mean 'ece'"),
        ("--fail_above=ece=5", "ece=5%"),
        ("--fail_above=calibrated_ece=0.1", "Unknown metric"),
        ("--coverage=0.9", "needs data to fit on"),
        ("--coverage=90", "below 1"),
        ("--decision_threshold=f1=0.9", "can't be"),
        ("--report=page.pdf", "must end in"),
    ],
)
def test_bad_input_is_refused_by_name(flag, cause, audit):
    columns = {"signed": -1, "gappy": [1, None] * 50, "patient": range(100)}
    assert cause in audit(save(detector(100, **columns)), flag)


def test_limits_set_the_exit_status(audit, capsys):
    file = save(pd.concat([detector(site="a"), detector(400, 0.1, site="b")]))

    def status(*flags):
        return main(["evaluate", file, "--group_column=site", *flags])

    assert status("--fail_above=positive_class_ece=5%", "--fail_below=accuracy=0.8") == 0
    assert status("--fail_above=groups/positive_class_ece=5%", "--json") == 3
    shown = capsys.readouterr()
    assert "in the group 'b'" in shown.err and "'a'" not in shown.err
    assert status("--fail_above=miscalibrated=0") == 3


def test_the_python_call_gives_the_commands_results(audit):
    test, fit = detector(600, site=["a", "b"] * 300), detector(600, seed=1)
    expected = audit(
        save(test), "--validation", save(fit, "fit.csv"), "--group_column=site", "--prior=0.7,0.3"
    )
    arrays = {"probs": np.stack([1 - fit.prob, fit.prob], axis=1), "labels": fit.label.tolist()}
    found = calib_jax.audit.evaluate(
        test, validation=arrays, group_column="site", prior={1: 0.3}, fail_above={"ece": 0}
    )
    assert found.results["groups"]["b"]["calibrated_ece"] == pytest.approx(
        expected["groups"]["b"]["calibrated_ece"]
    )
    assert not found.passed and found.calibrator.prior and "by group" in str(found)
    with pytest.raises(ValueError, match="Did you mean 'group_column'"):
        calib_jax.audit.evaluate(test, groups_column="site")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 0.9}, "`coverage` needs data to fit on. Give `validation=FILE` or `split`."),
        ({"group_column": "site"}, "no column 'site' for `group_column`"),
        ({"calibrator": "betta"}, "Unknown `calibrator` 'betta'. Did you mean 'beta'"),
        ({"kind": "probabilities"}, "Unknown `kind`"),
        ({"fail_above": {"ece": 5}}, "`fail_above` ece=5 is outside"),
    ],
)
def test_the_python_call_speaks_of_keywords(options, message):
    with pytest.raises(ValueError, match=message):
        calib_jax.audit.evaluate(detector(100), **options)


def test_advice_names_keywords_in_python_and_flags_in_the_command(audit, capsys):
    """The class's name looks like a keyword, and must stay as it is."""
    frame = detector(2000, 0.1, sample_weight=1)
    frame["label"] = np.array(["well", "`split`"])[frame.label]
    frame.loc[:9, "label"] = None
    found = calib_jax.audit.evaluate(frame, split=0.5, positive_class="`split`")
    found.save_report("python.html")
    for text in (str(found), json.dumps(found.results), Path("python.html").read_text()):
        assert "`calibrator=" in text and not re.search(r"\s--[a-z]+", text)
    flags = [save(frame), "--split", "--positive_class=`split`"]
    assert main(["evaluate", *flags, "--per_class", "--report=command.html"]) == 0
    shown = capsys.readouterr().out
    for text in (shown, json.dumps(audit(*flags)), Path("command.html").read_text()):
        assert "--calibrator=beta" in text and "`split`" in text
        assert set(re.findall(r"`\w+[`=]", text)) == {"`split`"}
    assert "'--split'" not in shown and "\n`split` " in shown
