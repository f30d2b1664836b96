"""The papers' metrics against values worked by hand, with and without jit."""

import functools

import numpy as np
import pytest
from core_helpers import SHARED, binary_predictions, needs_shared, simulated
from scipy import stats
from sklearn.metrics import roc_auc_score

from calib_jax import metrics, plots
from calib_jax.errors import InputError
from calib_jax.metrics.bins import bin_index

BASIC = [
    metrics.accuracy,
    metrics.mean_confidence,
    metrics.nll,
    metrics.brier,
    metrics.ece,
    metrics.ace,
    metrics.adaptive_ece,
    metrics.thresholded_ece,
]


with_options = functools.cache(functools.partial)  # the same function object is compiled only once


@pytest.fixture(params=["numpy", "jax", "jit"])
def call(request):
    jax = None if request.param == "numpy" else request.getfixturevalue("jax")
    convert = jax.numpy.asarray if jax else np.asarray

    def run(metric, probs, labels, mask=None, **options):
        function = with_options(metric, **options)
        function = jax.jit(function) if request.param == "jit" else function
        return float(function(convert(probs), convert(labels), mask=mask))

    return run


@pytest.mark.parametrize(
    ("metric", "confidence", "correct", "num_bins", "expected"),
    [
        (metrics.ece, [0.75, 0.875], [1, 0], 4, 0.5625),
        (metrics.ece, [0.875, 1], [1, 0], 4, 0.4375),
        (metrics.ece, [0.6, 0.55], [1, 0], 15, 0.075),
        (metrics.ece, [0.55, 0.9, 0.9, 0.9], [1, 1, 1, 0], 15, 0.2875),
        (metrics.ace, [0.55, 0.9, 0.9, 0.9], [1, 1, 1, 0], 15, 0.341667),
        (metrics.thresholded_ece, [0.55, 0.9, 0.9, 0.9], [1, 1, 1, 0], 15, 0.233333),
        (metrics.thresholded_ece, [0.6, 0.55], [1, 0], 15, 0.4),
        (metrics.adaptive_ece, [0.75] * 4, [1, 1, 0, 0], 2, 0.25),
        (metrics.adaptive_ece, [0.75] * 4, [0, 1, 0, 1], 2, 0.25),
        (metrics.adaptive_ece, [0.6, 0.7, 0.8, 0.9], [1, 1, 0, 1], 2, 0.35),
        (metrics.ece, [0.6, 0.7, 0.8, 0.9], [1, 1, 0, 1], 2, 0),
        (metrics.adaptive_ece, [0.6, 0.7, 0.9], [0, 0, 1], 2, 0.466667),
        (metrics.adaptive_ece, [0.6, 0.7, 0.9], [0, 0, 1], 15, 0.466667),
    ],
)
def test_worked_values(call, metric, confidence, correct, num_bins, expected):
    for dtype in (np.float32, np.float64):
        value = call(metric, *binary_predictions(confidence, correct, dtype), num_bins=num_bins)
        assert value == pytest.approx(expected, abs=1e-6)


def test_means_over_rows(call):
    probs, labels = [[0.7, 0.2, 0.1], [0.5, 0.25, 0.25]], [0, 2]
    assert call(metrics.accuracy, probs, labels) == 0.5
    assert call(metrics.mean_confidence, probs, labels) == pytest.approx(0.6)
    assert call(metrics.nll, probs, labels) == pytest.approx(-np.log(0.7 * 0.25) / 2)
    assert call(metrics.brier, probs, labels) == pytest.approx((0.14 + 0.875) / 2)


def test_nll_from_logits_does_not_underflow(call):
    assert call(metrics.nll_from_logits, [[0.0, -2000.0, -np.inf]], [1]) == pytest.approx(2000)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("num_bins", [2, 7, 10, 15, 20, 100])
def test_every_edge_joins_the_bin_below(dtype, num_bins, jax):
    edges = (np.arange(num_bins + 1) / num_bins).astype(dtype)
    expected = [0, *range(num_bins)]
    assert bin_index(edges, num_bins).tolist() == expected
    with jax.enable_x64(dtype is np.float64):
        assert jax.jit(bin_index, static_argnums=1)(edges, num_bins).tolist() == expected


def test_a_class_that_never_occurs(call):
    assert call(metrics.ece, [[0.7, 0.2, 0.1]] * 4, [0, 0, 0, 1]) == pytest.approx(0.05, abs=1e-6)


def test_rounding_above_one_joins_the_last_bin(call):
    probs = np.float32([[0.8, 0.1, 0.1]] * 3 + [[1.0000001, 0, 0]])
    assert call(metrics.ece, probs, [0, 1, 2, 0]) == pytest.approx(0.35, abs=1e-6)


def test_half_precision_does_not_saturate(call):
    predictions = binary_predictions([0.75] * 100_000, np.arange(100_000) % 2, np.float16)
    assert call(metrics.ece, *predictions) == pytest.approx(0.25, abs=1e-6)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.slow
def test_float32_sums_do_not_drift(shuffled, jax, optimized):
    rows = np.arange(30_000_000, dtype=np.int32)
    labels = (rows % 100 >= 88 if shuffled else rows >= 26_400_000).astype(np.int8)
    probs = np.broadcast_to(np.float32([0.9, 0.1]), (len(rows), 2))
    assert metrics.ece(probs, labels) == pytest.approx(0.02, abs=1e-5)
    assert jax.jit(metrics.ece)(probs, labels) == pytest.approx(0.02, abs=1e-5)


def test_tece_with_no_confident_row_is_nan(call):
    assert np.isnan(call(metrics.thresholded_ece, *binary_predictions([0.55], [1])))


@pytest.mark.parametrize("metric", BASIC)
def test_masked_rows_are_ignored_whatever_they_hold(call, metric):
    probs, labels = binary_predictions([0.9, 0.8, 0.7, 0.65, 0.95], [1, 1, 1, 1, 0])
    padded = np.concatenate([np.full((3, 2), np.nan), probs]), np.concatenate([[-1, 9, 0], labels])
    assert call(metric, *padded, mask=np.arange(8) >= 3) == pytest.approx(metric(probs, labels))


@pytest.mark.parametrize("metric", BASIC)
@pytest.mark.parametrize(
    ("probs", "labels", "cause"),
    [
        ([[3.0, 1, -1]], [0], "negative probability.*logits"),
        ([[0.5, 0.3, 0.1]], [0], "sum to 1"),
        ([[1.0, 0, 0], [np.nan] * 3], [0, 0], "Row 1 has NaN"),
        ([[1.0, 0, 0]], [3], "label.*0 to 2"),
        ([[1.0, 0, 0]], [-1], "label.*0 to 2"),
        (np.empty((0, 3)), np.empty(0, int), "no rows"),
    ],
)
def test_bad_input_raises_or_is_nan_under_jit(call, metric, probs, labels, cause, request):
    if request.node.callspec.params["call"] == "jit":
        assert np.isnan(call(metric, probs, labels))
    else:
        with pytest.raises(ValueError, match=cause):
            call(metric, probs, labels)


def test_shapes_are_checked():
    with pytest.raises(ValueError, match=r"labels must have shape \(2,\)"):
        metrics.ece([[0.5, 0.5]] * 2, [0, 1, 1])
    with pytest.raises(ValueError, match=r"\[rows, classes\]"):
        metrics.ece([0.5, 0.5], [0, 1])
    with pytest.raises(ValueError, match="num_bins"):
        metrics.ece([[0.5, 0.5]], [0], num_bins=0)


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cifar10_vgg.npz", [0.039780, 0.125546, 0.039717, 0.039736]),
        ("imdb.npz", [0.040396, 0.056059, 0.040396, 0.040658]),
    ],
)
def test_real_predictions(call, name, expected):
    saved = np.load(SHARED / "data/predictions" / name)
    values = [call(metric, saved["probs"], saved["labels"]) for metric in BASIC[-4:]]
    assert values == pytest.approx(expected, abs=1e-5)


def test_classwise_ece_counts_zeros(call):
    assert call(metrics.classwise_ece, [[1.0, 0, 0]] * 4, [0, 0, 1, 2]) == pytest.approx(1 / 3)


def test_top_label_and_positive_class_have_their_own_names(call):
    positive, labels = np.array([0.2, 0.2, 0.8, 0.8]), [0, 1, 1, 1]
    both = np.stack([1 - positive, positive], axis=1)
    assert call(metrics.top_label_ece, both, labels) == pytest.approx(0.05, abs=1e-6)
    for probs in (positive, both):
        assert call(metrics.positive_class_ece, probs, labels) == pytest.approx(0.25)


def test_maximum_and_debiased_rms_worked_values(call):
    # Gaps: 0.45 in a bin of 1, and 0.65 in a bin of 4 whose accuracy is 0.25.
    predictions = binary_predictions([0.55, 0.9, 0.9, 0.9, 0.9], [1, 1, 0, 0, 0])
    assert call(metrics.maximum_calibration_error, *predictions) == pytest.approx(0.65)
    rms = np.sqrt(4 / 5 * (0.65**2 - 0.25 * 0.75 / 3))
    assert call(metrics.debiased_rms_calibration_error, *predictions) == pytest.approx(rms)


def test_aurc_worked_values(call):
    ranked = binary_predictions([0.9, 0.8, 0.7, 0.6], [1, 0, 1, 0])
    assert call(metrics.aurc, *ranked) == pytest.approx((0 + 1 / 2 + 1 / 3 + 2 / 4) / 4)
    tied = binary_predictions([0.9, 0.7, 0.7], [1, 0, 1])
    assert call(metrics.aurc, *tied) == pytest.approx((0 + 0.5 / 2 + 1 / 3) / 3)


def test_auroc_agrees_with_scikit_learn_on_ties(call):
    probs, labels = simulated(0, 500, 2)
    probs = probs.round(1)
    expected = roc_auc_score(probs.argmax(1) == labels, probs.max(1))
    assert call(metrics.auroc, probs, labels) == pytest.approx(expected)
    assert np.isnan(call(metrics.auroc, *binary_predictions([0.9, 0.8], [1, 1])))


@pytest.mark.parametrize("num_bins", [1, 15])
def test_classwise_ece_agrees_with_a_plain_loop(call, num_bins):
    probs, labels = simulated(0, 300, 4, sharpen=1.5)
    gaps, bins = probs - np.eye(4)[labels], np.ceil(num_bins * probs)
    total = sum(abs(gaps[bins[:, k] == b, k].sum()) for k in range(4) for b in range(num_bins + 1))
    assert call(metrics.classwise_ece, probs, labels, num_bins=num_bins) == pytest.approx(
        total / 1200, abs=1e-7
    )


def test_smooth_ece_is_the_fixed_point_of_its_integral(call):
    probs, labels = simulated(1, 200, 3, sharpen=1.3)
    confidence, correct = probs.max(1), probs.argmax(1) == labels
    value = call(metrics.smooth_ece, probs, labels)
    t = np.linspace(0, 1, 4001)[:, None]
    kernel = sum(
        stats.norm.pdf(t, image, value) for image in (confidence, -confidence, 2 - confidence)
    )
    integral = np.trapezoid(abs((kernel * (correct - confidence)).mean(axis=1)), t[:, 0])
    assert value == pytest.approx(integral, abs=1e-5)


def test_the_tece_curve_runs_from_ece_to_nan(maybe_jit):
    probs, labels = binary_predictions([0.55, 0.9, 0.9, 0.9], [1, 1, 1, 0])
    values = maybe_jit(metrics.thresholded_ece_curve)(probs, labels, np.array([0, 0.9, 0.95]))
    np.testing.assert_allclose(values, [0.2875, 0.233333, np.nan], atol=1e-6)


def test_confidence_alone_is_checked():
    with pytest.raises(ValueError, match=r"Row 1 .* outside \[0, 1\]"):
        metrics.from_confidence([0.5, 95], [1, 0])
    with pytest.raises(ValueError, match="0 or 1"):
        metrics.from_confidence([0.5, 0.9], [1, 3])


def test_a_bad_confidence_is_nan_under_jit(jax):
    ece = jax.jit(lambda confidence: metrics.from_confidence(confidence, np.ones(1)).ece())
    assert np.isnan(ece(np.array([95.0])))


@pytest.mark.parametrize("num_classes", [4, 64])
def test_the_first_class_wins_a_tie(call, num_classes):
    probs = np.zeros((3, num_classes))
    probs[:, [1, 3]] = 0.5
    assert call(metrics.accuracy, probs, [1, 1, 3]) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "function",
    [
        metrics.ece,
        metrics.ace,
        metrics.adaptive_ece,
        metrics.thresholded_ece,
        functools.partial(metrics.thresholded_ece_curve, thresholds=[0.5]),
        metrics.maximum_calibration_error,
        metrics.debiased_rms_calibration_error,
        metrics.classwise_ece,
        metrics.positive_class_ece,
        metrics.noise_floor,
        metrics.intervals,
        lambda probs, labels, num_bins: metrics.paired_test(
            probs, probs, labels, num_bins=num_bins
        ),
        lambda probs, labels, num_bins: metrics.Streaming.empty(num_bins=num_bins),
        plots.reliability_diagram,
        plots.confidence_histogram,
        plots.thresholded_ece_curve,
    ],
)
def test_too_many_bins_are_refused(function):
    with pytest.raises(InputError, match=r"num_bins .* at most 100000"):
        function([[0.75, 0.25], [0.5, 0.5]], [0, 1], num_bins=10**9)


def test_a_confidence_level_that_rounds_to_one_is_refused():
    top = metrics.from_confidence([0.75, 0.5], [True, False])
    with pytest.raises(InputError, match="level must be at most"):
        metrics.intervals(top, level=1 - 1e-16)
    with pytest.raises(InputError, match="level must be at most"):
        metrics.paired_test(top, top, level=1 - 1e-16)
