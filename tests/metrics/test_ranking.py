"""Whatever ranks rows does so by their logits, since probabilities tie at 1."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

from calib_jax import metrics
from calib_jax.audit import evaluate


def scored(offset, spread):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    return offset + spread * (rng.normal(size=400) + 1.6 * labels - 0.8), labels


@pytest.mark.parametrize("offset, spread", [(100, 1), (0, 30), (0, 2000)])
def test_the_audit_ranks_by_logits(offset, spread):
    logit, labels = scored(offset, spread)
    found = evaluate({"logits": np.c_[np.zeros(400), logit], "labels": labels}).results
    correct = (logit > 0) == labels
    errors = np.cumsum(~correct[np.argsort(-abs(logit))])
    for name, expected in {
        "roc_auc": reference.roc_auc_score(labels, logit),
        "average_precision": reference.average_precision_score(labels, logit),
        "auroc": reference.roc_auc_score(correct, abs(logit)),
        "aurc": np.mean(errors / np.arange(1, 401)),
    }.items():
        low, high = found[f"{name}_interval"]
        assert found[name] == pytest.approx(expected) and low < expected < high < low + 0.2, name


def test_probabilities_that_tie_at_one_are_ranked_by_the_other_classes(maybe_jit):
    logit, labels = scored(50, 1)
    probs = special.softmax(np.c_[np.zeros(400), logit], axis=1).astype(np.float32)
    assert np.all(probs[:, 1] == 1)
    for metric in (metrics.roc_auc, metrics.auroc):
        assert maybe_jit(metric)(probs, labels) == pytest.approx(
            reference.roc_auc_score(labels, logit), abs=1e-4
        )
