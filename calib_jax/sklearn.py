"""A scorer and an estimator for scikit-learn. No other module needs scikit-learn."""

import dataclasses
import inspect
import numbers
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from calib_jax import calibrators, metrics
from calib_jax._utils import checks
from calib_jax._utils.text import listed
from calib_jax.calibrators.selection import FITS
from calib_jax.errors import InputError
from calib_jax.metrics.definitions import METRICS

__all__ = ["CalibratedClassifier", "scorer"]

_Fold = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those to hold out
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
      It uses any `sample_weight` that it is given. Under metadata routing it asks for the weights,
      unless you call its `set_score_request(sample_weight=False)`.
    """
    checks.choice("metric", metric, _SCORABLE)
    return _Scorer(metric, options)


@dataclasses.dataclass(eq=False)
class _Scorer:
    """Reads the columns' order from the estimator, which `make_scorer` would hide."""

    metric: str
    options: dict[str, Any]
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        probs, labels = estimator.predict_proba(X), _indices(y, estimator.classes_)
        value = getattr(metrics, self.metric)(probs, labels, weights=sample_weight, **self.options)
        return float(value if METRICS[self.metric].higher_is_better else -value)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Says whether metadata routing should pass the weights, or under which name."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without metadata routing, a search asks this of each scorer in a dict."""
        return True


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Wraps a scikit-learn classifier, and calibrates its probabilities.

    The calibrator is fitted on cross-validated predictions, and the classifier is then fitted on
    all the data.

    Args:
      estimator: a classifier with `predict_proba`.
      calibrator: "auto", which chooses by cross-validation, or a kind such as "temperature",
        "biased_temperature", "svs", "sms", "beta" or "isotonic".
      cv: a number of stratified folds, or any splitter or list of splits, such as
        `TimeSeriesSplit()`. With "prefit", `estimator` is already fitted, and `fit` must be given
        data that it hasn't seen.

    Attributes:
      classes_: the labels, in the order of the columns of `predict_proba`.
      estimator_: the fitted classifier.
      calibrator_: the fitted `calib_jax.calibrators.Calibrator`, which can be saved.
    """

    # Under metadata routing, `fit` receives both unless `set_fit_request` says otherwise.
    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": True}

    def __init__(self, estimator: Any, *, calibrator: str = "auto", cv: Any = 5):
        self.estimator, self.calibrator, self.cv = estimator, calibrator, cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fits the classifier and the calibrator.

        Args:
          X: the inputs, in any form that the classifier takes.
          y: `[N]` labels.
          sample_weight: optional `[N]` weights, for both fits. In a `Pipeline` they go to the last
            step, or under metadata routing to the steps that request them.
          groups: optional `[N]` identifiers, such as patients. Each group stays within one fold,
            and a `cv` that splits a group is refused.

        Returns:
          This estimator.
        """
        checks.choice("calibrator", self.calibrator, ["auto", *FITS])
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        X, y, sample_weight, groups = indexable(X, y, sample_weight, groups)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if self.cv == "prefit":
            check_is_fitted(self.estimator)
            self.estimator_, probs = self.estimator, self.estimator.predict_proba(X)
            rows = np.arange(len(y))
        else:
            folds = _folds(self.cv, X, y, None if groups is None else np.asarray(groups))
            self.estimator_ = _fitted(self.estimator, X, y, weights)
            rows, probs = self._cross_validated(X, y, weights, folds)
        self.classes_ = self.estimator_.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        inputs = {
            "probs": probs,
            "labels": _indices(y[rows], self.classes_),
            "weights": None if weights is None else weights[rows],
        }
        if self.calibrator == "auto":
            # A splitter may hold a row out several times, and those copies are one cluster.
            clusters = rows if groups is None else np.asarray(groups)[rows]
            fitted = calibrators.choose(**inputs, clusters=clusters).calibrator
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

    def _cross_validated(
        self, X: Any, y: np.ndarray, weights: np.ndarray | None, folds: list[_Fold]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows that the folds hold out, in order, and their probabilities.

        `cross_val_predict` won't do: it renumbers the labels, so that `class_weight` names other
        classes, and it needs every row to be held out exactly once.
        """
        classes, parts = self.estimator_.classes_, []
        for train, test in folds:
            inputs = [_safe_indexing(X, rows) for rows in (train, test)]
            if get_tags(self.estimator).input_tags.pairwise:  # X is a kernel, or distances
                inputs = [_safe_indexing(x, train, axis=1) for x in inputs]
            model = _fitted(
                self.estimator, inputs[0], y[train], None if weights is None else weights[train]
            )
            probs = model.predict_proba(inputs[1])
            parts.append(np.zeros((len(test), len(classes)), probs.dtype))
            parts[-1][:, _indices(model.classes_, classes)] = probs
        rows = np.concatenate([test for _, test in folds])
        order = rows.argsort(kind="stable")
        return rows[order], np.concatenate(parts)[order]


def _folds(cv: Any, X: Any, y: np.ndarray, groups: np.ndarray | None) -> list[_Fold]:
    if groups is not None and (cv is None or isinstance(cv, numbers.Integral)):
        if (num_groups := len(np.unique(groups))) < 2:
            raise InputError("Grouped folds need at least 2 groups. Add some, or leave out groups.")
        cv = StratifiedGroupKFold(min(check_cv(cv).get_n_splits(), num_groups))
    rows, splits = np.arange(len(y)), check_cv(cv, y, classifier=True).split(X, y, groups)
    folds = [(rows[train], rows[test]) for train, test in splits if len(test)]
    if groups is None:
        return folds
    for train, test in folds:
        if shared := [str(x) for x in np.intersect1d(groups[train], groups[test])]:
            raise InputError(
                f"cv trains and tests on the same groups ({listed(shared)}), so the calibrator "
                "would be too confident on new ones. Set cv to a number, or to a splitter such as "
                "GroupKFold."
            )
    return folds


def _fitted(estimator: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> Any:
    keywords = {} if weights is None else {_weight_keyword(estimator): weights}
    return clone(estimator).fit(X, y, **keywords)


def _weight_keyword(estimator: Any) -> str:
    """The name under which the estimator's `fit` takes weights."""
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw is None:
        raise InputError(
            f"{type(estimator).__name__} can't be fitted with sample_weight. To weight only the "
            'calibrator, fit the classifier on other data first, and set cv="prefit".'
        )
    if get_config()["enable_metadata_routing"]:
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        name, last_step = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last_step)}"
    if hasattr(estimator, "refit"):  # a search, which hands its keywords to its estimator
        return _weight_keyword(estimator.estimator)
    return "sample_weight"


def _indices(y: Any, classes: np.ndarray) -> np.ndarray:
    distinct, codes = np.unique(np.ravel(y), return_inverse=True)
    columns = {label: index for index, label in enumerate(np.asarray(classes).tolist())}
    if unknown := [str(label) for label in distinct.tolist() if label not in columns]:
        raise InputError(f"The classifier was fitted without the classes {listed(unknown)}.")
    return np.array([columns[label] for label in distinct.tolist()])[codes]
