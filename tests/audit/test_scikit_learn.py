"""The scorer and the estimator, as scikit-learn calls them."""

import json

import numpy as np
from sklearn import datasets, linear_model, model_selection, naive_bayes

from calib_jax import metrics
from calib_jax.sklearn import CalibratedClassifier, scorer


def test_scikit_learn_can_score_and_calibrate(tmp_path):
    inputs, classes = datasets.make_classification(
        1500, n_informative=3, n_redundant=12, n_classes=3, random_state=0
    )
    labels, model = np.array(["c", "a", "b"])[classes], naive_bayes.GaussianNB()
    raw, calibrated = (
        model_selection.cross_val_score(x, inputs, labels, scoring=scorer("ece"), cv=2).mean()
        for x in (model, CalibratedClassifier(model))
    )
    assert raw < 2 * calibrated < 0
    fitted = linear_model.LogisticRegression().fit(inputs[:700], labels[:700])
    expected = metrics.brier(fitted.predict_proba(inputs), np.searchsorted(fitted.classes_, labels))
    assert scorer("brier")(fitted, inputs, labels) == -expected
    wrapped = CalibratedClassifier(fitted, calibrator="temperature", cv="prefit")
    wrapped.fit(inputs[700:], labels[700:]).calibrator_.save(tmp_path / "saved.json")
    np.testing.assert_array_equal(wrapped.predict(inputs), fitted.predict(inputs))
    assert json.loads((tmp_path / "saved.json").read_text())["class_names"] == ["a", "b", "c"]
