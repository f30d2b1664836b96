"""Every metric's name, title, unit and direction. Runs, tables, pages and audits read them here."""

import dataclasses
import math
import pkgutil
from collections.abc import Callable
from typing import Any

from calib_jax import metrics
from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Metric:
    """A number that scores predictions, with what a table needs in order to show and rank it.

    Args:
      name: its key in the results, as in `test/NAME`.
      title: its heading in tables. The default is the name.
      unit: "fraction", which is shown as a percentage, or "number".
      higher_is_better: True or False. With None, tables don't rank it.
      function: computes it as `function(probs, labels)`, from `[N, K]` probabilities and `[N]`
        labels. It may be given as "module:function".

    Example:
      >>> sharpness = Metric(
      ...     "sharpness", unit="fraction", function=lambda probs, labels: probs.max(axis=1).mean()
      ... )
      >>> sharpness.format(0.9)
      '90.00%'
    """

    name: str
    title: str = ""
    _: dataclasses.KW_ONLY
    unit: str = "number"
    higher_is_better: bool | None = None
    function: Callable[..., Any] | str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise InputError(
                f"A metric's name may hold only letters, digits and underscores, got {self.name!r}."
            )
        checks.choice("unit", self.unit, ("fraction", "number"))
        object.__setattr__(self, "title", self.title or self.name)

    def format(self, value: float) -> str:
        """Writes a value in this metric's unit.

        Args:
          value: the metric's value.

        Returns:
          The text, which is "n/a" for NaN.
        """
        if math.isnan(value):
            return "n/a"
        return f"{value:.2%}" if self.unit == "fraction" else f"{value:.4f}"


@dataclasses.dataclass(frozen=True)
class BuiltInMetric(Metric):
    """A metric of ours. Most are errors, so by default it is a fraction and lower is better.

    Attributes:
      options: the config's `evaluation` keys that its function takes as keywords.
      takes_logits: whether its function takes logits in place of probabilities.
      changes_with_temperature: whether results have a `calibrated_` form of it.
    """

    _: dataclasses.KW_ONLY
    unit: str = "fraction"
    higher_is_better: bool | None = False
    options: tuple[str, ...] = ()
    takes_logits: bool = False
    changes_with_temperature: bool = True


def _after_any_scaling(name: str, title: str, **fields: Any) -> Metric:
    return BuiltInMetric(name, title, changes_with_temperature=False, **fields)


# Every run computes these on each split, and shows them in this order.
RUN_METRICS: tuple[Metric, ...] = (
    _after_any_scaling("accuracy", "Accuracy", higher_is_better=True, function=metrics.accuracy),
    BuiltInMetric(
        "negative_log_likelihood",
        "NLL",
        unit="number",
        function=metrics.nll_from_logits,
        takes_logits=True,
    ),
    BuiltInMetric("brier", "Brier", unit="number", function=metrics.brier),
    BuiltInMetric("ece", "ECE", function=metrics.ece, options=("num_bins",)),
    BuiltInMetric("ace", "ACE", function=metrics.ace, options=("num_bins",)),
    BuiltInMetric("adaptive_ece", "AdaECE", function=metrics.adaptive_ece, options=("num_bins",)),
    BuiltInMetric(
        "thresholded_ece",
        "TECE",
        function=metrics.thresholded_ece,
        options=("num_bins", "threshold"),
    ),
    _after_any_scaling(
        "balanced_accuracy",
        "Balanced accuracy",
        higher_is_better=True,
        function=metrics.balanced_accuracy,
    ),
)
# `calib-jax evaluate` shows these too.
AUDIT_METRICS = (
    BuiltInMetric("mean_confidence", "Mean confidence", higher_is_better=None),
    BuiltInMetric("maximum_calibration_error", "Maximum error"),
    BuiltInMetric("debiased_rms_calibration_error", "Debiased RMS error"),
    BuiltInMetric("smooth_ece", "SmoothECE"),
    BuiltInMetric("classwise_ece", "Classwise ECE"),
    BuiltInMetric("positive_class_ece", "Positive-class ECE"),
    BuiltInMetric("calibration_slope", "Calibration slope", unit="number", higher_is_better=None),
    BuiltInMetric(
        "calibration_intercept", "Calibration intercept", unit="number", higher_is_better=None
    ),
    BuiltInMetric("roc_auc", "ROC AUC", unit="number", higher_is_better=True),
    BuiltInMetric("average_precision", "Average precision", unit="number", higher_is_better=True),
    BuiltInMetric("auroc", "AUROC (right vs wrong)", unit="number", higher_is_better=True),
    BuiltInMetric("aurc", "AURC", unit="number"),
    BuiltInMetric("augrc", "AUGRC", unit="number"),
)
# A study's table works these out from each run's saved predictions.
RECALIBRATED_METRICS = (
    _after_any_scaling("histogram_ece", "ECE after histogram binning"),
    _after_any_scaling("beta_ece", "ECE after beta calibration"),
    _after_any_scaling("top_label_histogram_ece", "ECE after top-label binning"),
    _after_any_scaling("top_label_beta_ece", "ECE after top-label beta"),
    _after_any_scaling("optimal_ece", "Optimal ECE (oracle)"),
)
# What an ensemble, MC dropout or SNGP gives for each example beside its prediction.
UNCERTAINTIES = {
    "disagreement": "Disagreement",
    "mutual_information": "Mutual information",
    "variance": "Variance",
}
OOD_SCORES = {
    "top_probability": "Top probability",
    "entropy": "Entropy",
    "energy": "Energy",
    "max_logit": "Largest logit",
    "mahalanobis": "Mahalanobis distance",
    "knn": "Nearest neighbour",
    **UNCERTAINTIES,
}
OOD_MEASURES = {"auroc": "AUROC", "aupr": "AUPR", "fpr_at_95_tpr": "FPR at 95% TPR"}
_OTHER_METRICS = (
    BuiltInMetric("nll", "NLL", unit="number"),  # uncertainty-baselines' key, under corruption
    BuiltInMetric("ece_noise_floor", "ECE's noise floor", higher_is_better=None),
    _after_any_scaling("temperature", "Temperature", unit="number", higher_is_better=None),
    _after_any_scaling("num_examples", "Examples", unit="number", higher_is_better=None),
    _after_any_scaling("disagreement", "Disagreement", higher_is_better=None),
    _after_any_scaling(
        "mutual_information", "Mutual information", unit="number", higher_is_better=None
    ),
    _after_any_scaling("variance", "Predictive variance", unit="number", higher_is_better=None),
    _after_any_scaling("million_parameters", "Million parameters", unit="number"),
    _after_any_scaling("inference_gflops", "GFLOPs per prediction", unit="number"),
    _after_any_scaling("recall", "Recall", higher_is_better=True),
    _after_any_scaling("precision", "Precision", higher_is_better=True),
    _after_any_scaling("sensitivity", "Sensitivity", higher_is_better=True),
    _after_any_scaling("specificity", "Specificity", higher_is_better=True),
    _after_any_scaling("frequency", "Frequency", higher_is_better=None),
    BuiltInMetric("mean_probability", "Mean probability", higher_is_better=None),
    BuiltInMetric("set_coverage", "Set coverage", higher_is_better=True),
    BuiltInMetric("set_size", "Mean set size", unit="number"),
    _after_any_scaling("coverage", "Coverage", higher_is_better=True),
    _after_any_scaling("accepted_error", "Accepted error"),
    _after_any_scaling("error_after_rejection", "Error after rejection"),
    _after_any_scaling("rejection_rate", "Rejection rate"),
    _after_any_scaling("rejection_threshold", "Rejection threshold"),
    *(
        BuiltInMetric(
            f"{measure}_{score}",
            f"{measure_title} by {score_title.lower()}",
            higher_is_better=measure != "fpr_at_95_tpr",
            changes_with_temperature=score in ("top_probability", "entropy", "energy"),
        )
        for measure, measure_title in OOD_MEASURES.items()
        for score, score_title in OOD_SCORES.items()
    ),
)
METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (*RUN_METRICS, *AUDIT_METRICS, *RECALIBRATED_METRICS, *_OTHER_METRICS)
}


def changes_with_temperature(metric: Metric) -> bool:
    return metric.changes_with_temperature if isinstance(metric, BuiltInMetric) else True


def function_of(metric: Metric) -> Callable[..., Any]:
    assert metric.function is not None
    is_named = isinstance(metric.function, str)
    return pkgutil.resolve_name(metric.function) if is_named else metric.function  # type: ignore[arg-type, return-value]


def to_json(metric: Metric) -> Json:
    """The keywords that describe a user's metric, so that a table needn't import their code."""
    return {name: getattr(metric, name) for name in ("title", "unit", "higher_is_better")}
