"""The scores of out-of-distribution detection, on predictions whose probabilities tie at 1."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

from calib_jax.evaluation.ood_detection import detection_scores, ood_scores


@pytest.mark.parametrize("offset", [100, 2000])
def test_ood_scores_rank_confident_predictions(offset):
    rng = np.random.default_rng(0)
    is_own = rng.integers(2, size=400)
    logit = offset + rng.normal(size=400) + 1.6 * is_own - 0.8
    logits = np.c_[logit, np.zeros(400), np.full(400, -3)]
    found = detection_scores(logits[is_own == 1], logits[is_own == 0])
    for score in ("top_probability", "entropy"):
        assert found[f"auroc_{score}"] == pytest.approx(reference.roc_auc_score(is_own, logit))


def test_the_entropy_score_is_the_entropys_logarithm():
    logits = 4 * np.random.default_rng(0).normal(size=(50, 4))
    entropy = special.entr(special.softmax(logits, axis=1)).sum(axis=1)
    np.testing.assert_allclose(np.exp(ood_scores(logits)["entropy"]), entropy)
