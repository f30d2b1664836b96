"""A calibrator is never scored on the rows that fitted it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from core_helpers import simulated
from detectors import detector
from scipy import special

from calib_jax._utils.text import numbered
from calib_jax.audit import shared_rows
from calib_jax.predictions.record import Predictions

REFUSED = "the very predictions that are scored"


def save(name, probs, labels, **columns):
    frame = pd.DataFrame(probs).add_prefix("prob_").assign(label=labels, **columns)
    frame.to_csv(name, index=False)
    return name


def sharp(seed, size, num_classes=10, margin=14):
    """Most of these probabilities round to 0 or 1. The classes are balanced and sorted."""
    labels = np.repeat(np.arange(num_classes), size // num_classes)
    noise = np.random.default_rng(seed).normal(size=(len(labels), num_classes))
    return special.softmax(3 * noise + margin * np.eye(num_classes)[labels], axis=1), labels


def predictions(probs, labels):
    return Predictions(
        name="rows",
        form="probs",
        values=probs,
        labels=labels,
        predicted=probs.argmax(axis=1),
        class_names=numbered(probs.shape[1]),
    )


@pytest.mark.parametrize("num_classes", [2, 10])
@pytest.mark.parametrize("decimals", [None, 3])
@pytest.mark.parametrize("has_ids", [False, True])
def test_files_that_share_most_rows_are_refused(num_classes, decimals, has_ids, audit):
    probs, labels = sharp(0, 1100, num_classes)
    order = np.random.default_rng(0).permutation(1100)
    for name, rows in (("test.csv", order[:1000]), ("fit.csv", order[:99:-1])):
        values = probs[rows].round(decimals) if decimals and name == "fit.csv" else probs[rows]
        save(name, values, labels[rows], **({"id": rows} if has_ids else {}))
    assert REFUSED in audit("test.csv", "--validation=fit.csv")


@pytest.mark.parametrize("ids", [range(1000), [f"img_{i}.png" for i in range(1000)]])
def test_disjoint_files_whose_ids_both_count_from_zero_are_fine(ids, audit):
    for seed, name in enumerate(("test.csv", "fit.csv")):
        probs, labels = sharp(seed, 1000)
        save(name, probs.round(4), labels, id=ids)
    assert audit("test.csv", "--validation=fit.csv")["warnings"] == []


def test_a_few_shared_rows_are_left_out_of_the_fit(audit):
    probs, labels = simulated(0, 1400, 3, sharpen=2)

    def fitted(start, noise=0.0):
        moved = probs * np.random.default_rng(0).lognormal(0, noise, probs.shape)
        moved[700:] = probs[700:]
        rows = np.arange(start, 1400)
        save("fit.csv", (moved / moved.sum(axis=1)[:, None])[rows], labels[rows], id=rows)
        return audit("test.csv", "--validation=fit.csv")

    save("test.csv", probs[:700], labels[:700], id=range(700))
    expected = fitted(700)["temperature"]
    for found in (fitted(697), fitted(500), fitted(500, noise=0.3)):
        assert found["temperature"] == pytest.approx(expected)
        assert "left out of the fit" in found["warnings"][0]


def test_scored_patients_are_left_out_of_the_fit(audit):
    probs, labels = simulated(0, 1200, 3, sharpen=2)
    patients = np.array([f"p{i // 4}" for i in range(1200)])

    def fitted(rows):
        save("fit.csv", probs[rows], labels[rows], patient=patients[rows])
        return audit("test.csv", "--validation=fit.csv", "--cluster_column=patient")

    save("test.csv", probs[:600:2], labels[:600:2], patient=patients[:600:2])
    found = fitted(np.r_[1:200:2, 600:1200])
    assert found["temperature"] == pytest.approx(fitted(np.r_[600:1200])["temperature"])
    assert "Their 100 rows are left out" in found["warnings"][0]
    assert "keeps each cluster on one side" in fitted(np.r_[1:600:2])


def test_a_saved_calibrator_knows_its_rows_without_holding_them(audit):
    probs, labels = simulated(0, 6000, 3, sharpen=2)
    paths = [f"private/{i}.png" for i in range(6000)]
    save("fit.csv", probs[:3000], labels[:3000], path=paths[:3000])
    save("test.csv", probs[3000:], labels[3000:])
    expected = audit("test.csv", "--validation=fit.csv", "--save_calibrator=saved.json")
    assert (
        audit("test.csv", "--load_calibrator=saved.json")["temperature"] == expected["temperature"]
    )
    for name in (
        "fit.csv",
        save("rounded.csv", probs[2999::-1].round(3), labels[2999::-1]),
        save("part.csv", probs[:1000], labels[:1000]),
        save("both.csv", probs, labels),
    ):
        assert REFUSED in audit(name, "--load_calibrator=saved.json")
    text = Path("saved.json").read_text()
    assert "private" not in text and len(text) < 16_000
    Path("saved.json").write_text(json.dumps(json.loads(text) | {"fitted_rows_digest": "x"}))
    assert "damaged" in audit("test.csv", "--load_calibrator=saved.json")


def test_the_hashes_in_a_saved_digest_keep_their_meaning():
    rows = predictions(np.array([[0.7, 0.2, 0.1]]), np.array([0]))
    assert shared_rows.digest(rows) == (
        "confidence2:SFsYPwEAAAA= confidence3:nGRfmAEAAAA= confidence5:U1S0/AEAAAA= "
        "probabilities2:NAKJaQEAAAA= probabilities3:B05QqgEAAAA= "
        "log_ratios1:XxT1UwEAAAA= log_ratios4:lJ0TagEAAAA="
    )


def forest(seed, size):
    """The votes of 30 trees, which take few values."""
    probs, labels = simulated(seed, size, 3)
    return np.random.default_rng(seed).multinomial(30, probs) / 30, labels


def rounded(decimals, probs, labels):
    return probs.round(decimals), labels


def repeated(seed, size):
    return [np.repeat(x, 5, axis=0) for x in simulated(seed, size // 5, 3)]


@pytest.mark.parametrize(
    "draw",
    [
        sharp,
        forest,
        repeated,
        lambda seed, size: rounded(2, *sharp(seed, size, 100, margin=18)),
        lambda seed, size: rounded(3, *sharp(seed, size, 2)),
        lambda seed, size: simulated(seed, size, 2, sharpen=1 + seed % 2),
    ],
    ids=["sharp", "forest", "repeated", "100 classes", "two classes", "shifted"],
)
def test_independent_samples_never_seem_to_overlap(draw):
    for seed in range(0, 60, 2):
        a, b = (
            predictions(*draw(seed, 1000)),
            predictions(*draw(seed + 1, (200, 1000)[seed % 4 > 0])),
        )
        assert shared_rows.between(a, b).fraction == 0
        assert shared_rows.fraction_in_digest(shared_rows.digest(a), b) == 0


def test_clusters_are_shared_whatever_their_case(audit):
    for seed, name, prefix in ((0, "test.csv", "P"), (1, "fit.csv", "p")):
        patients = [f"{prefix}{i % 20}" for i in range(100)]
        detector(100, seed=seed, patient=patients).to_csv(name, index=False)
    message = audit("test.csv", "--validation=fit.csv", "--cluster_column=patient")
    assert "share 20 values of 'patient'" in message
