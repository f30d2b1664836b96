"""The pages of `evaluate` and `compare`."""

import re

import numpy as np
from detectors import detector, save

from calib_jax.cli import main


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
