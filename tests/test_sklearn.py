"""The scikit-learn estimator and scorer, with labels, folds and weights as users give them."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import model_selection
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from calib_jax import calibrators, metrics
from calib_jax.errors import InputError
from calib_jax.sklearn import CalibratedClassifier, scorer

X, Y = make_classification(450, 8, n_informative=5, n_classes=3, class_sep=1.5, random_state=0)
WEIGHTS = np.where(Y == 1, 5.0, 1.0)


@pytest.fixture(params=[False, True], ids=["plain", "routed"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def calibrated(estimator, **options):
    return CalibratedClassifier(estimator, calibrator="temperature", **options)


def temperature_of(probs, labels, weights=None):
    fitted = calibrators.fit_temperature(probs=probs, labels=labels, weights=weights)
    return pytest.approx(fitted.temperature, rel=1e-5)


@pytest.mark.parametrize("names", [[1, 2, 3], ["cat", "dog", "emu"]])
def test_class_weights_mean_the_same_under_any_names(names, routing):
    expected = CalibratedClassifier(LogisticRegression(class_weight={1: 8})).fit(X, Y)
    model = CalibratedClassifier(LogisticRegression(class_weight={names[1]: 8}))
    labels = np.array(names)[Y]
    np.testing.assert_allclose(model.fit(X, labels).predict_proba(X), expected.predict_proba(X))
    assert model.score(X, labels) > 0.7


def test_groups_stay_within_the_default_folds(routing):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(120), 4)
    inputs = rng.normal(size=(120, 5))[groups] + 0.01 * rng.normal(size=(480, 5))
    labels = rng.integers(2, size=120)[groups]
    model = CalibratedClassifier(ExtraTreesClassifier(40, random_state=0))
    model.fit(inputs[:320], labels[:320], groups=[f"patient {x}" for x in groups[:320]])
    # The labels are noise, so on new groups no model can beat log(2).
    assert log_loss(labels[320:], model.predict_proba(inputs[320:])) < 0.75


def test_fewer_groups_than_folds_are_left_out_one_at_a_time():
    groups, base = np.arange(len(Y)) % 3, LogisticRegression()
    probs = model_selection.cross_val_predict(
        base, X, Y, groups=groups, cv=model_selection.LeaveOneGroupOut(), method="predict_proba"
    )
    fitted = calibrated(base).fit(X, Y, groups=groups).calibrator_
    assert fitted.temperature == temperature_of(probs, Y)
    with pytest.raises(InputError, match="at least 2 groups"):
        calibrated(base).fit(X, Y, groups=np.zeros(len(Y)))


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_that_divides_a_group_is_refused():
    model = calibrated(LogisticRegression(), cv=model_selection.KFold())
    with pytest.raises(InputError, match="same groups"):
        model.fit(X, Y, groups=np.arange(len(Y)) % 10)


@pytest.mark.parametrize(
    "cv", [model_selection.TimeSeriesSplit(), model_selection.ShuffleSplit(4, random_state=0)]
)
def test_folds_need_not_hold_out_every_row_once(cv, routing):
    folds = list(cv.split(X))
    probs = [LogisticRegression().fit(X[a], Y[a]).predict_proba(X[b]) for a, b in folds]
    expected = temperature_of(np.concatenate(probs), np.concatenate([Y[b] for _, b in folds]))
    assert calibrated(LogisticRegression(), cv=cv).fit(X, Y).calibrator_.temperature == expected
    assert CalibratedClassifier(LogisticRegression(), cv=cv).fit(X, Y).score(X, Y) > 0.7


def test_a_class_that_early_folds_lack_keeps_its_column():
    order = np.argsort((Y == 0) & (np.arange(len(Y)) < 100), kind="stable")
    model = CalibratedClassifier(LogisticRegression(), cv=model_selection.TimeSeriesSplit())
    assert model.fit(X[order], Y[order]).score(X, Y) > 0.7


def test_tables_sparse_matrices_and_distances_are_split_by_row():
    neighbours = KNeighborsClassifier(30)
    expected = pytest.approx(calibrated(neighbours).fit(X, Y).calibrator_.temperature)
    index = np.arange(len(Y))[::-1]
    for model, inputs in (
        (neighbours, pd.DataFrame(X, index=index)),
        (neighbours, sparse.coo_array(X)),
        (KNeighborsClassifier(30, metric="precomputed"), sklearn.metrics.pairwise_distances(X)),
    ):
        fitted = calibrated(model).fit(inputs, pd.Series(Y, index=index))
        assert fitted.calibrator_.temperature == expected


def test_weights_reach_a_pipelines_classifier(routing):
    scaler, last = StandardScaler(), LogisticRegression()
    if routing:
        scaler.set_fit_request(sample_weight=False)
        last.set_fit_request(sample_weight=True)
    pipeline = make_pipeline(scaler, last)
    params = {"sample_weight" if routing else "logisticregression__sample_weight": WEIGHTS}
    probs = model_selection.cross_val_predict(pipeline, X, Y, params=params, method="predict_proba")
    coefficients = pipeline.fit(X, Y, **params)[-1].coef_
    model = calibrated(pipeline).fit(X, Y, sample_weight=WEIGHTS.tolist())
    np.testing.assert_allclose(model.estimator_[-1].coef_, coefficients)
    assert model.calibrator_.temperature == temperature_of(probs, Y, WEIGHTS)


def test_weights_reach_a_pipeline_inside_a_search():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = model_selection.GridSearchCV(pipeline, {"logisticregression__C": [1]}, cv=2)
    fitted = calibrated(search, cv=2).fit(X, Y, WEIGHTS).estimator_.best_estimator_
    pipeline.fit(X, Y, logisticregression__sample_weight=WEIGHTS)
    np.testing.assert_allclose(fitted[-1].coef_, pipeline[-1].coef_)


def test_a_classifier_without_weights_is_refused_with_a_remedy():
    with pytest.raises(InputError, match=r"KNeighborsClassifier can't .*prefit"):
        calibrated(make_pipeline(KNeighborsClassifier())).fit(X, Y, WEIGHTS)
    prefit = KNeighborsClassifier(30).fit(X[:200], Y[:200])
    model = calibrated(prefit, cv="prefit").fit(X[200:], Y[200:], WEIGHTS[200:])
    expected = temperature_of(prefit.predict_proba(X[200:]), Y[200:], WEIGHTS[200:])
    assert model.calibrator_.temperature == expected


def test_the_scorer_is_weighted_as_scikit_learns_own_is(routing):
    base, theirs = LogisticRegression(), sklearn.metrics.get_scorer("neg_log_loss")
    if routing:
        base.set_fit_request(sample_weight=True)
        theirs.set_score_request(sample_weight=True)
    ours = scorer("nll")

    def scores(scoring):
        search = model_selection.GridSearchCV(base, {"C": [0.01, 1]}, scoring=scoring, refit=False)
        return search.fit(X, Y, sample_weight=WEIGHTS).cv_results_

    both = scores({"ours": ours, "theirs": theirs})
    np.testing.assert_allclose(both["mean_test_ours"], both["mean_test_theirs"])
    np.testing.assert_allclose(scores(ours)["mean_test_score"], both["mean_test_theirs"])


def test_routing_brings_weights_and_groups_to_the_inner_folds():
    groups, cv = np.arange(len(Y)) // 10, model_selection.GroupKFold(2)
    model, expected = calibrated(LogisticRegression()), []
    for a, b in cv.split(X, Y, groups):
        probs = model.fit(X[a], Y[a], WEIGHTS[a], groups[a]).predict_proba(X[b])
        expected.append(-metrics.brier(probs, Y[b]))
    with sklearn.config_context(enable_metadata_routing=True):
        unweighted = scorer("brier").set_score_request(sample_weight=False)
        params = {"sample_weight": WEIGHTS, "groups": groups}
        got = model_selection.cross_val_score(model, X, Y, scoring=unweighted, cv=cv, params=params)
    np.testing.assert_allclose(got, expected)
