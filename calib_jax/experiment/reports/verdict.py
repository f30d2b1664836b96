"""The audit's verdict on a run's own predictions."""

from collections.abc import Mapping
from typing import NamedTuple

from calib_jax._utils.storage import Json
from calib_jax.audit import analysis
from calib_jax.audit.reports import banners
from calib_jax.audit.reports.display import STAGES
from calib_jax.audit.request import Settings
from calib_jax.predictions.record import Predictions
from calib_jax.runs.scoring import calibrator_of, scaled_logits
from calib_jax.runs.stored_run import StoredRun


class Verdict(NamedTuple):
    """The verdict on one split. `stages` has its "Raw" and any "Calibrated" predictions."""

    split: str
    stages: dict[str, Predictions]
    banner: banners.Banner
    evidence: list[str]

    def __str__(self) -> str:
        return f"On the {self.split} set: {self.banner.headline}\n{self.banner.meaning}"


def of_run(run: StoredRun, predictions: Mapping[str, Predictions]) -> Verdict | None:
    """On the test split, or else on validation."""
    split = next((name for name in ("test", "validation") if name in predictions), None)
    if split is None:
        return None
    raw, settings = predictions[split], Settings(num_bins=run.config["evaluation"]["num_bins"])
    by_prefix = {"": raw}
    if calibrator := calibrator_of(run.results.values):
        logits = scaled_logits(raw.logits, calibrator)
        by_prefix["calibrated_"] = raw.replace(values=logits, predicted=logits.argmax(axis=1))
    record: Json = {"positive_class": raw.class_names[raw.positive]} if raw.is_binary else {}
    for prefix, rows in by_prefix.items():
        found = analysis.verdict_record(rows, analysis.assessment(rows, settings), settings)
        record |= {prefix + name: value for name, value in found.items()}
    banner = banners.of_calibration(record)
    if calibrator and split == "validation" and "calibration" not in predictions:
        caveat = "The temperature was fitted on these same rows, which flatters it."
        banner = banner._replace(meaning=f"{banner.meaning} {caveat}")
    return Verdict(
        split,
        {STAGES[prefix]: rows for prefix, rows in by_prefix.items()},
        banner,
        [f"{STAGES[x]} probabilities: {record[f'{x}verdict']}" for x in by_prefix],
    )
