"""How well a model's logits tell another distribution from its own. The other is the positive."""

import numpy as np
from scipy import special

POSITIVE_CLASS = "out_of_distribution"
SCORE_TITLES = {"top_probability": "Top probability", "entropy": "Entropy", "energy": "Energy"}
MEASURE_TITLES = {"auroc": "AUROC", "aupr": "AUPR", "fpr_at_95_tpr": "FPR at 95% TPR"}


def detection_scores(own: np.ndarray, other: np.ndarray) -> dict[str, float]:
    """`<measure>_<score>` for each of both, from the two sets' raw logits."""
    is_other = np.arange(len(own) + len(other)) >= len(own)
    return {
        f"{measure}_{name}": value
        for name, score in ood_scores(np.concatenate([own, other])).items()
        for measure, value in _measures(score, is_other).items()
    }


def ood_scores(logits: np.ndarray) -> dict[str, np.ndarray]:
    """Scores that are higher for inputs unlike the training data."""
    logits = logits.astype(np.float64)
    probs = special.softmax(logits, axis=1)
    return {
        "top_probability": -probs.max(axis=1),
        "entropy": special.entr(probs).sum(axis=1),
        "energy": -special.logsumexp(logits, axis=1),
    }


def _measures(score: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """Over the thresholds at each distinct score, so that ties never depend on the rows' order."""
    _, level = np.unique(-score, return_inverse=True)
    hits, alarms = (np.cumsum(np.bincount(level, kind)) for kind in (positive, ~positive))
    tpr, fpr = np.append(0, hits / hits[-1]), np.append(0, alarms / alarms[-1])
    return {
        "auroc": float(np.trapezoid(tpr, fpr)),
        "aupr": float(np.diff(tpr) @ (hits / (hits + alarms))),  # average precision
        "fpr_at_95_tpr": float(fpr[np.searchsorted(tpr, 0.95)]),
    }
