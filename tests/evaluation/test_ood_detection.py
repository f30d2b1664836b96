"""Detection of other distributions."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as peer

from calib_jax.evaluation.ood_detection import detection_scores


@pytest.mark.parametrize("decimals", [0, 6], ids=["ties", "no ties"])
def test_detection_scores_are_scikit_learns(decimals):
    rng = np.random.default_rng(0)
    own, other = (
        (scale * rng.normal(size=(n, 2))).round(decimals) for scale, n in ((3, 300), (1, 200))
    )
    logits, is_other = np.concatenate([own, other]), np.arange(500) >= 300
    probs, ours = special.softmax(logits, axis=1), detection_scores(own, other)
    scores = {
        "top_probability": -probs.max(1),
        "entropy": special.entr(probs).sum(1),
        "energy": -special.logsumexp(logits, 1),
    }
    np.testing.assert_allclose(scores["entropy"], stats.entropy(probs, axis=1))
    for name, score in scores.items():
        fpr, tpr, _ = peer.roc_curve(is_other, score, drop_intermediate=False)
        assert ours[f"auroc_{name}"] == pytest.approx(peer.roc_auc_score(is_other, score))
        assert ours[f"aupr_{name}"] == pytest.approx(peer.average_precision_score(is_other, score))
        assert ours[f"fpr_at_95_tpr_{name}"] == fpr[tpr >= 0.95][0]
    assert ours["auroc_entropy"] > 0.6


def test_log_probabilities_have_no_energy_to_rank_by():
    logits = np.random.default_rng(0).normal(size=(2, 50, 4)).astype(np.float32)
    scores = detection_scores(*special.log_softmax(logits, axis=2))
    assert "auroc_energy" not in scores
    assert scores["auroc_entropy"] == pytest.approx(detection_scores(*logits)["auroc_entropy"])
