"""Out-of-distribution detection, under `ood/NAME/`. The other distribution is the positive."""

import copy
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import special

from calib_jax import unfamiliar
from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.config import user_modules
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.data import Examples
from calib_jax.data.external import preprocess_external
from calib_jax.data.readers.catalog import read_other_distribution
from calib_jax.data.run_data import RunData
from calib_jax.data.splits import stratified_sample
from calib_jax.errors import InputError
from calib_jax.evaluation.contract import Evaluation, TrainedModel, required_split
from calib_jax.evaluation.familiarity import training_features
from calib_jax.metrics.definitions import METRICS, OOD_MEASURES, OOD_SCORES, Metric
from calib_jax.metrics.ranking import log_odds
from calib_jax.runs.scoring import scaled_logits

_WIDE_MARGIN = 40.0
_ROUNDING = 1e-4
UserScores = Mapping[str, Callable[[np.ndarray, np.ndarray | None], np.ndarray]]


def plan(keys: EvaluationConfig, data: RunData, data_name: str | None) -> list[Evaluation]:
    is_custom = data_name == "custom"  # its folder holds nothing but classes
    folder, evaluations = keys.ood_dir or (None if is_custom else data.data_dir), {}
    own_scores = _load_scores(keys.ood_scores)
    for source in keys.ood:
        required_split(data, "test", "evaluation.ood")
        name = re.sub(r"[^\w.-]+", "_", storage.absolute(source).name.removesuffix(".npz"))
        if name in evaluations:
            raise InputError(f"evaluation.ood has two sets called {name}. Rename one.")
        examples = read_other_distribution(source, folder, download=data.download)
        examples = preprocess_external(data, stratified_sample(examples, keys.ood_size), source)
        examples.sample().decoded()  # so that a set of the wrong kind is refused now
        identity = {"fingerprint": examples.fingerprint()}
        multihost.require_same_everywhere({name: identity}, "evaluation.ood")
        evaluations[name] = Evaluation(
            name=f"ood/{name}",
            run=functools.partial(_score, name, examples, keys.ood_neighbors, own_scores),
            settings=keys.pick("ood_size", "ood_dir", "ood_neighbors", "ood_scores") | identity,
            metrics=_described(own_scores),
        )
    return list(evaluations.values())


def _load_scores(references: tuple[str, ...]) -> UserScores:
    scores: dict[str, Any] = {}
    for reference in references:
        name = reference.replace(":", ".").rpartition(".")[2]
        if name in (*OOD_SCORES, *scores):
            raise InputError(
                f"evaluation.ood_scores: the name of {reference!r} is taken. Rename the function."
            )
        scores[name] = user_modules.resolve_function("evaluation.ood_scores", reference)
    return scores


def _described(own_scores: UserScores) -> list[Metric]:
    """Each measure of a user's score has the unit and the direction that it has for ours."""
    return [
        dataclasses.replace(
            METRICS[f"{x}_energy"], name=f"{x}_{score}", title=f"{title} by {score}"
        )
        for x, title in OOD_MEASURES.items()
        for score in own_scores
    ]


def _score(
    name: str, examples: Examples, k: int, own_scores: UserScores, trained: TrainedModel
) -> Json:
    multihost.say(f"Telling the test set from {len(examples):,} images of {name}")
    logits = trained.logits(examples)
    trained.save_logits(f"ood/{name}", logits, examples)
    scores = detection_scores(trained.predictions["test"].logits, logits)
    if calibrator := trained.calibrator:  # a temperature changes how the examples rank
        raw = trained.predictions["test"].logits, logits
        scaled = (scaled_logits(x, calibrator) for x in raw)
        after = detection_scores(*scaled)
        scores |= {f"calibrated_{key}": x for key, x in after.items() if key in scores}
    uncertainties = trained.held_out.uncertainties(trained.variables, examples)
    scores |= _detection_by(trained.test_uncertainties, uncertainties)
    both, features = np.concatenate([trained.predictions["test"].logits, logits]), None
    further = {}
    if fitted := trained.run_detector:
        held_out, variables = trained.held_out, trained.variables
        features = np.concatenate(
            [fitted.features["test"], held_out.all_features(variables, examples)]
        )
        training = (chunk for chunk, _ in training_features(held_out, variables))
        further["mahalanobis"] = fitted.detector.scores(features)
        further["knn"] = unfamiliar.knn_scores(features, training, k=k)
    for score, function in own_scores.items():
        further[score] = _checked(score, function(both.copy(), copy.copy(features)), len(both))
    own, other = (
        {x: values[rows] for x, values in further.items()}
        for rows in (slice(-len(logits)), slice(-len(logits), None))
    )
    scores |= _detection_by(own, other)
    return {"positive_class": "out_of_distribution", "num_examples": len(examples), **scores}


def _checked(name: str, returned: Any, size: int) -> np.ndarray:
    values = np.asarray(returned)
    if values.shape != (size,) or values.dtype.kind not in "biuf" or np.isnan(values).any():
        raise InputError(
            f"evaluation.ood_scores: {name} must return one number for each of the {size:,} rows, "
            f"and no NaN, but it returned {returned!r:.80}."
        )
    return values.astype(float)


def detection_scores(own: np.ndarray, other: np.ndarray) -> dict[str, float]:
    """Each measure of each score, as `MEASURE_SCORE`, from the two sets' raw logits."""
    own_scores, other_scores = ood_scores(own), ood_scores(other)
    # An ensemble's logits are log-probabilities, whose energy would rank only rounding errors.
    if np.ptp(np.append(own_scores["energy"], other_scores["energy"])) < _ROUNDING:
        del own_scores["energy"]
    return _detection_by(own_scores, other_scores)


def _detection_by(own: dict[str, np.ndarray], other: dict[str, np.ndarray]) -> dict[str, float]:
    results: dict[str, float] = {}
    for name in own:
        score = np.concatenate([own[name], other[name]])
        measures = _measures(score, np.arange(len(score)) >= len(own[name]))
        results |= {f"{measure}_{name}": value for measure, value in measures.items()}
    return results


def ood_scores(logits: np.ndarray) -> dict[str, np.ndarray]:
    """Scores that are higher for inputs unlike the training data.

    They only rank, so the top probability is given as log-odds and the entropy as its logarithm.
    The plain values would tie on confident predictions.
    """
    logits = logits.astype(np.float64)
    margin = log_odds(logits)
    log_probs = special.log_softmax(logits, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.where(log_probs > -np.inf, log_probs + np.log(-log_probs), -np.inf)
    # The top class's -log p is log(1 + exp(-margin)), which is exp(-margin) for a wide margin.
    surprise = np.log(np.logaddexp(0, -np.minimum(margin, _WIDE_MARGIN)))
    surprise -= np.maximum(margin - _WIDE_MARGIN, 0)
    terms[np.arange(len(logits)), logits.argmax(axis=1)] = log_probs.max(axis=1) + surprise
    return {
        "top_probability": -margin,
        "entropy": special.logsumexp(terms, axis=1),
        "energy": -special.logsumexp(logits, axis=1),
        "max_logit": -logits.max(axis=1),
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
