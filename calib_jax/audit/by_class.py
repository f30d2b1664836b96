"""Each class's own results, and what the classes are mistaken for."""

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.classwise import class_gaps
from calib_jax.metrics.statistics.class_tests import binomial_cdf
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.predictions.record import Predictions
from calib_jax.serving.answers import Answers

_MAX_CLASSES_IN_A_MATRIX = 1000
_NUM_CONFUSIONS = 10


def per_class(raw: Predictions, after: Predictions | None, num_bins: int) -> list[Json]:
    """Returns a record for each class, with its raw and calibrated results."""
    records = _records(raw, num_bins)
    calibrated = {x.pop("class"): x for x in _records(after, num_bins)} if after else {}
    if calibrated.keys() != set(raw.class_names):  # the calibrator gave numbered columns its names
        calibrated = dict(zip(raw.class_names, calibrated.values(), strict=False))
    for record in records:
        for name, value in calibrated.get(record["class"], {}).items():
            if name not in ("num_examples", "frequency"):
                record[f"calibrated_{name}"] = value
    return records


def answered(predictions: Predictions, answers: Answers) -> list[Json]:
    """For each true class, the fraction of its rows that get an answer, and their error rate."""
    size, labels, counts = len(predictions.class_names), predictions.labels, predictions.counts
    accepted = counts * answers.accepted
    parts = (counts, accepted, accepted * (answers.answer != labels))
    total, accepted, wrong = (np.bincount(labels, part, size) for part in parts)
    pairs = zip(ratio(accepted, total).tolist(), ratio(wrong, accepted).tolist(), strict=True)
    return [{"coverage": coverage, "accepted_error": error} for coverage, error in pairs]


def confusions(predictions: Predictions) -> Json:
    """The raw predictions' most frequent mistakes, and their confusion matrix if it isn't huge."""
    size = len(predictions.class_names)
    cells, index = np.unique(predictions.labels * size + predictions.predicted, return_inverse=True)
    counts, (true, predicted) = np.bincount(index, predictions.weights), np.divmod(cells, size)
    by_count = [i for i in np.argsort(-counts, kind="stable") if true[i] != predicted[i]]
    names = predictions.class_names
    record: Json = {
        "confusions": [
            {"true": names[true[i]], "predicted": names[predicted[i]], "count": counts[i].item()}
            for i in by_count[:_NUM_CONFUSIONS]
        ]
    }
    if size <= _MAX_CLASSES_IN_A_MATRIX:
        matrix = np.zeros((size, size), counts.dtype)
        matrix[true, predicted] = counts
        record["confusion_matrix"] = matrix.tolist()
    return record


def failing_classes(
    predictions: Predictions, among: np.ndarray, is_wrong: np.ndarray, rate: float, level: float
) -> list[str]:
    """The classes whose error rate among some rows is clearly far above `rate`, worst first."""
    size, weights = len(predictions.class_names), predictions.counts * among
    clusters = predictions.sample.clusters
    total, wrong = (np.bincount(predictions.labels, weights * x, size) for x in (1, is_wrong))
    error = ratio(wrong, total, empty=0)

    def is_clear(index: int) -> bool:
        rows = np.flatnonzero((predictions.labels == index) & among)
        design = Design(weights[rows], None if clusters is None else clusters[rows])
        right, count = total[index] - wrong[index], total[index]
        two_sided = design.units(is_wrong[rows], rate).p_values(
            lambda unit: 2 * binomial_cdf(right / unit, count / unit, 1 - rate)
        )
        return bool(two_sided[0] / 2 * np.count_nonzero(total) <= 1 - level)

    worst_first = np.argsort(-error, kind="stable").tolist()
    failing = [k for k in worst_first if error[k] > min(2 * rate, rate + 0.2) and is_clear(k)]
    return [predictions.class_names[k] for k in failing]


def _records(predictions: Predictions, num_bins: int) -> list[Json]:
    """Groups confidence by predicted class. By true class, even a calibrated model looks wrong."""
    sample, size, counts = predictions.sample, len(predictions.class_names), predictions.counts
    labels, predicted = predictions.labels, predictions.predicted
    top, confidence = sample.top, widen(sample.top.confidence)

    def mean_by_class(rows: np.ndarray, among: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return ratio(np.bincount(classes, rows * among, size), np.bincount(classes, among, size))

    columns = {
        "num_examples": np.bincount(labels, minlength=size),
        **dict.fromkeys(("recall", "accuracy"), mean_by_class(top.correct, counts, labels)),
        "num_predicted": np.bincount(predicted, minlength=size),
        "precision": mean_by_class(top.correct, counts, predicted),
        "mean_confidence": mean_by_class(confidence, counts, predicted),
    }
    cells = predicted * num_bins + bin_index(top.confidence, num_bins)
    gaps = np.bincount(cells, counts * (confidence - top.correct), size * num_bins)
    columns["ece"] = ratio(
        abs(gaps.reshape(size, -1)).sum(axis=1), np.bincount(predicted, counts, size)
    )
    if sample.probs is not None:
        blocks, shares = sample.probs.column_blocks(size), counts / counts.sum()
        gaps = np.vstack([class_gaps(x, labels - k, shares, num_bins) for k, x in blocks])
        columns["classwise_ece"] = abs(gaps).sum(axis=1)
        columns["frequency"] = predictions.frequencies()
        columns["mean_probability"] = np.maximum(columns["frequency"] + gaps.sum(axis=1), 0)
    return [
        {"class": name, **{key: values[index].item() for key, values in columns.items()}}
        for index, name in enumerate(predictions.class_names)
    ]
