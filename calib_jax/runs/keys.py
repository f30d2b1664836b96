"""What a key of the results means. This is the only place that takes a key apart."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from calib_jax._utils.storage import Json
from calib_jax.metrics import definitions
from calib_jax.metrics.definitions import METRICS, Metric

_CORRUPTED = re.compile(r"(accuracy|nll|ece_noise_floor|ece)_(\w+)")
_CORRUPTED_TITLES = {"accuracy": "cAcc", "nll": "cNLL", "ece": "cECE"}
_SUBSET_TITLES = {
    "test_mixup_inference": "Mixup Inference",
    "test_mixup_inference_one_pass": "one pass",
}


class ResultKey(NamedTuple):
    """The parts of a key such as `generated/calibrated_ece_fog_3`.

    Attributes:
      subset: the examples that were scored, such as "test", "test_pgd_0.03" or "ood/svhn".
      corruption: the corrupted set or the mean over sets, such as "fog_3" or "mean_corrupted".
    """

    subset: str
    metric: Metric
    is_calibrated: bool = False
    corruption: str = ""

    @property
    def stored(self) -> str:
        prefix = "calibrated_" if self.is_calibrated else ""
        suffix = f"_{self.corruption}" if self.corruption else ""
        return f"{self.subset}/{prefix}{self.metric.name}{suffix}"

    @property
    def column(self) -> str:
        """The key as a table's column, which leaves out `test/`."""
        return self.stored.removeprefix("test/")

    @property
    def title(self) -> str:
        title, notes = self.metric.title, []
        if self.corruption:
            is_mean = self.corruption in ("mean_corrupted", "partial_mean_corrupted")
            if not is_mean or self.metric.name not in _CORRUPTED_TITLES:
                return self.column
            title = _CORRUPTED_TITLES[self.metric.name]
        if self.subset not in ("test", "cost"):
            notes.append(_SUBSET_TITLES.get(self.subset, self.subset.replace("test_pgd_", "PGD ")))
        if self.corruption.startswith("partial"):
            notes.append("partial")
        title = f"Calibrated {title}" if self.is_calibrated else title
        return f"{title} ({', '.join(notes)})" if notes else title

    def after_scaling(self) -> "ResultKey":
        """The same result after temperature scaling."""
        return self._replace(is_calibrated=definitions.changes_with_temperature(self.metric))

    def after_biases(self) -> "ResultKey":
        """The same result after a calibrator that can change the predicted class too."""
        return self._replace(is_calibrated=True)

    def noise_floor(self) -> "ResultKey | None":
        """Where the results store this key's noise floor, which they do for corrupted ECEs."""
        is_stored = self.corruption and self.metric.name == "ece"
        return self._replace(metric=METRICS["ece_noise_floor"]) if is_stored else None


def describe(key: str, user_metrics: Mapping[str, Json] | None = None) -> ResultKey:
    """Takes a key apart. `test/` may be left out, and `user_metrics` is as the results store it."""
    subset, _, name = key.rpartition("/")
    subset, user_metrics = subset or "test", user_metrics or {}
    is_calibrated, name = name.startswith("calibrated_"), name.removeprefix("calibrated_")
    if name in user_metrics:
        return ResultKey(subset, Metric(name, **user_metrics[name]), is_calibrated)
    if name in METRICS:
        return ResultKey(subset, METRICS[name], is_calibrated)
    if subset in ("test", "generated") and (match := _CORRUPTED.fullmatch(name)):
        return ResultKey(subset, METRICS[match[1]], is_calibrated, match[2])
    return ResultKey(subset, _Unknown(name, name), is_calibrated)


class _Unknown(Metric):
    """A number that a user's method or evaluation stored without describing it."""

    def __post_init__(self) -> None:
        """Any name will do."""
