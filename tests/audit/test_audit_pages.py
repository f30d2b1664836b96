"""The pages of `evaluate` and `compare`."""

import datetime
import hashlib
import html
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from detectors import detector, save

import calib_jax
from calib_jax._utils.provenance import hash_of_columns
from calib_jax.audit import gates
from calib_jax.audit.reports import banners, plots
from calib_jax.cli import main


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing takes most of a page's time."""
    monkeypatch.setattr(plots, "reliability", lambda *_: ())


def text_of(page):
    body = Path(page).read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def test_the_pages_lead_with_the_verdict_and_keep_names_as_text(audit, tmp_path):
    names = np.array(["<script>a&b", "$x^$"])
    frame = detector(
        2000, 0.1, site=["<i>", "$\\bad$"] * 1000, path=[f"<{i}>" for i in range(2000)]
    )
    frame["label"], flags = names[frame.label], ["--positive_class=$x^$", "--report=page.html"]
    audit(save(frame), "--group_column=site", "--split", "--per_class_coverage", *flags)
    page = (tmp_path / "page.html").read_text()
    titles = [
        "don&#39;t match",
        "What to do",
        "Plots",
        "Groups",
        "confident mistakes",
        "What was read",
    ]
    assert sorted(titles, key=page.index) == titles
    assert "<script" not in page and "<i>" not in page and "&lt;script&gt;a&amp;b" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    save(frame.assign(prob=frame.prob**3), "better.csv")
    assert main(["compare", "test.csv", "better.csv", *flags]) == 0
    assert "Model B is better" in (tmp_path / "page.html").read_text()


def test_a_failed_limit_fails_the_banner_of_a_calibrated_model(audit, without_plots):
    frame = detector(2000, seed=1)
    accuracy = np.mean((frame.prob > 0.5) == frame.label)
    words = ["evaluate", save(frame), "--fail_above=ece=10%", "--fail_below=accuracy=0.99"]
    assert main([*words, "--report=a page.html"]) == 3
    assert '<div class="verdict bad">' in Path("a page.html").read_text()
    text = text_of("a page.html")
    assert "Fail: 1 of the 2 limits is not met The model's probabilities match" in text
    assert re.search(
        rf"ECE at most 10% \d.\d\d% Pass Accuracy at least 99% {accuracy:.2%} Fail", text
    )
    assert "Use the probabilities" not in text and not re.search(r"\.\d{5}", text)
    assert f"calib-jax {' '.join(words)} '--report=a page.html'" in text
    assert f"test.csv {hashlib.sha256(Path('test.csv').read_bytes()).hexdigest()}" in text
    date = datetime.datetime.fromisoformat(re.search(r"csv (.{16}) UTC, calib_jax ", text)[1] + "Z")
    assert datetime.datetime.now(datetime.UTC) - date < datetime.timedelta(minutes=10)


def test_a_page_from_python_gives_the_call_and_hashes_what_was_read_then(audit, without_plots):
    frame, prior = detector(300), save(detector(300, seed=2).drop(columns="label"), "new.csv")
    fit = Path(save(detector(300, seed=1), "fit.csv"))
    found = calib_jax.audit.evaluate(frame, validation=fit, prior=prior, fail_above={"ece": 0.5})
    before = hash_of_columns(frame)
    frame.loc[0, "prob"] = 0.5
    found.save_report("page.html")
    text = text_of("page.html")
    assert "Pass: the limit is met" in text and before in text and before != hash_of_columns(frame)
    assert "evaluate(predictions, validation='fit.csv', prior='new.csv', fail_above=" in text
    assert all(hashlib.sha256(Path(x).read_bytes()).hexdigest() in text for x in (fit, prior))


def test_every_cell_counts_in_the_hash_of_a_table():
    tables = [
        {"a": [[1, 2], [3]]},
        {"a": [[1], [2, 3]]},
        {"b": [[1], [2, 3]]},
        {"a": np.array(["x", None], object)},
        {"a": np.array(["x", "None"], object)},
        {"a": [np.zeros(2000), np.zeros(1)]},
        {"a": [np.eye(2000)[1000], np.zeros(1)]},
    ]
    assert len(set(map(hash_of_columns, tables))) == len(tables)
    assert hash_of_columns({"a": np.eye(3)[:, 0]}) == hash_of_columns({"a": [1.0, 0.0, 0.0]})


@pytest.mark.parametrize(
    ("changes", "outcome", "words"),
    [
        ({}, "good", "Both figures are within noise"),
        ({"limits": [{"passed": True}]}, "good", "Pass"),
        ({"limits": [{"passed": True}], "calibrated_miscalibrated": True}, "unclear", "in a class"),
        ({"limits": [{"passed": True}], "guarantee_broken": True}, "bad", "Fail: the guarantee"),
        ({"guarantee_broken": True}, "bad", "Fail: the guarantee"),
        ({"ece": 0.019, "calibrated_ece": 0.021}, "good", "differ by less than the noise"),
    ],
)
def test_the_banner(changes, outcome, words):
    raw = {"ece": 0.011, "noise_floor": 0.012, "noise_floor_high": 0.02, "miscalibrated": False}
    record = {"accuracy": 0.9, **raw, **{f"calibrated_{k}": x for k, x in raw.items()}}
    banner = banners.of_audit(record | {"failures": []} | changes)
    assert banner.outcome == outcome and words in " ".join(banner)


def test_rounding_never_makes_a_failed_value_equal_its_limit():
    assert gates.formatted("ece", 0.0612345, 0.05) == ("6.12%", "5%")
    assert gates.formatted("calibrated_ece", 0.0500004, 0.05) == ("5.00004%", "5%")
    assert gates.formatted("num_unlabelled", 1200, 0) == ("1,200", "0")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_no_page_scrolls_sideways_on_a_phone(audit, finished_run, tmp_path):
    frame = detector(600, site=["a" * 80, "b"] * 300, path=[f"{'x' * 90}/{i}" for i in range(600)])
    file, flags = save(frame, f"{'y' * 90}.csv"), ["--split", "--target_risk=0.2"]
    limit = "--fail_above=groups/ece=0"
    assert main(["evaluate", file, *flags, limit, "--group_column=site", "--report=a.html"]) == 3
    assert main(["compare", file, file, *flags, "--fail_if_worse=nll", "--report=b.html"]) == 0
    pages = [Path(x).read_text() for x in ("a.html", "b.html", finished_run[0] / "report.html")]
    # A headless window can't be this narrow, but a frame can.
    frames = "".join(f'<iframe width="375" srcdoc="{html.escape(x)}"></iframe>' for x in pages)
    fits = "x => x.scrollWidth <= x.clientWidth"
    probe = f"[...frames[i].document.querySelectorAll('html, .wide')].every({fits})"
    script = f"<script>onload = () => document.title = [0, 1, 2].map(i => {probe})</script>"
    Path("phone.html").write_text(frames + script)
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    browser = ["chromium", "--headless", "--no-sandbox", "--hide-scrollbars", *offline]
    words = [*browser, f"--user-data-dir={tmp_path}/profile", "--dump-dom", tmp_path / "phone.html"]
    shown = subprocess.run(words, capture_output=True, text=True).stdout
    assert re.findall("<title>(true.*|false.*)</title>", shown) == ["true,true,true"]
