"""A scorer and an estimator for scikit-learn. No other module needs scikit-learn."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import check_cv, cross_val_predict
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from calib_jax import _checks, calibrators, metrics
from calib_jax._text import listed
from calib_jax.calibrators.choosing import FITS
from calib_jax.errors import InputError
from calib_jax.results.definitions import METRICS

__all__ = ["CalibratedClassifier", "scorer"]

_SCORABLE = [
    name
    for name, x in METRICS.items()
    if name in metrics.__all__ and x.higher_is_better is not None
]


def scorer(metric: str = "ece", **options: Any) -> Any:
    """Makes a value for the `scoring` argument of `cross_val_score`, `GridSearchCV` and the like.

    Args:
      metric: the name of a function in `calib_jax.metrics`, such as "ece" or "brier".
      **options: its keywords, such as `num_bins`.

    Returns:
      A scorer. As scikit-learn expects, higher is better, so an error such as the ECE is negated.
    """
    _checks.choice("metric", metric, _SCORABLE)
    return _Scorer(metric, options)


@dataclasses.dataclass(frozen=True)
class _Scorer:
    """Reads the columns' order from the estimator, which `make_scorer` would hide."""

    metric: str
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        probs, labels = estimator.predict_proba(X), _indices(y, estimator.classes_)
        value = getattr(metrics, self.metric)(probs, labels, weights=sample_weight, **self.options)
        return float(value if METRICS[self.metric].higher_is_better else -value)


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Wraps a scikit-learn classifier, and calibrates its probabilities.

    The calibrator is fitted on cross-validated predictions, and the classifier is then fitted on
    all the data.

    Args:
      estimator: a classifier with `predict_proba`.
      calibrator: "auto", which chooses by cross-validation, or a kind such as "temperature",
        "biased_temperature", "svs", "sms", "beta" or "isotonic".
      cv: the folds, as for `cross_val_predict`. With "prefit", `estimator` is already fitted, and
        `fit` must be given data that it hasn't seen.

    Attributes:
      classes_: the labels, in the order of the columns of `predict_proba`.
      estimator_: the fitted classifier.
      calibrator_: the fitted `calib_jax.calibrators.Calibrator`, which can be saved.
    """

    def __init__(self, estimator: Any, *, calibrator: str = "auto", cv: Any = 5):
        self.estimator, self.calibrator, self.cv = estimator, calibrator, cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fits the classifier and the calibrator.

        Args:
          X: the inputs, in any form that the classifier takes.
          y: `[N]` labels.
          sample_weight: optional `[N]` weights, for both fits.
          groups: optional `[N]` identifiers, for a `cv` such as `GroupKFold`.

        Returns:
          This estimator.
        """
        _checks.choice("calibrator", self.calibrator, ["auto", *FITS])
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if self.cv == "prefit":
            check_is_fitted(self.estimator)
            self.estimator_, probs = self.estimator, self.estimator.predict_proba(X)
        else:
            params = {} if sample_weight is None else {"sample_weight": sample_weight}
            self.estimator_ = clone(self.estimator).fit(X, y, **params)
            folds = check_cv(self.cv, y, classifier=True)
            probs = cross_val_predict(
                self.estimator, X, y, groups=groups, cv=folds, params=params, method="predict_proba"
            )
        self.classes_ = self.estimator_.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        inputs = {"probs": probs, "labels": _indices(y, self.classes_), "weights": sample_weight}
        if self.calibrator == "auto":
            fitted = calibrators.choose(**inputs, clusters=groups).calibrator
        else:
            fitted = FITS[self.calibrator](**inputs)
        self.calibrator_ = dataclasses.replace(fitted, class_names=tuple(map(str, self.classes_)))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Computes calibrated probabilities.

        Args:
          X: the inputs.

        Returns:
          `[N, K]` probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        return self.calibrator_.apply(probs=self.estimator_.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the class with the highest calibrated probability.

        Args:
          X: the inputs.

        Returns:
          `[N]` labels.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _indices(y: Any, classes: np.ndarray) -> np.ndarray:
    distinct, codes = np.unique(np.ravel(y), return_inverse=True)
    columns = {label: index for index, label in enumerate(np.asarray(classes).tolist())}
    if unknown := [str(label) for label in distinct.tolist() if label not in columns]:
        raise InputError(f"The classifier was fitted without the classes {listed(unknown)}.")
    return np.array([columns[label] for label in distinct.tolist()])[codes]
