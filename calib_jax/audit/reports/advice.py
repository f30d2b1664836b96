"""An audit's conclusion and next steps, for a reader who isn't a statistician."""

from collections.abc import Iterator

from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.audit.reports import paragraphs
from calib_jax.metrics.statistics.assessment import LARGE_ECE

_HEADLINES = {
    True: "The model's probabilities don't match how often things really happen.",
    False: "The model's probabilities match how often things really happen, as far as these rows "
    "show.",
    None: "There are too few rows to tell whether the model's probabilities are right.",
}
_AFTER_CALIBRATION = {
    True: "After calibration, an error still shows.",
    False: "After calibration, no error shows.",
    None: "After calibration no error shows, but there are too few rows to be sure.",
}
_SMALL_ECE = 0.02


def headline(record: Json) -> str:
    text = _HEADLINES[record["miscalibrated"]]
    if "calibrator" in record:
        text += f" {_AFTER_CALIBRATION[record['calibrated_miscalibrated']]}"
    return text


def meaning(record: Json) -> str:
    """The size of the error, in plain words."""
    name, subject = "ece", "its confidence in its own answer"
    if "positive_class" in record:
        name = "positive_class_ece"
        subject = f"the probability that it gives {record['positive_class']!r}"
    floor = record["noise_floor" if name == "ece" else "positive_class_noise_floor"]
    text = (
        f"The model is right {record['accuracy']:.1%} of the time. Over all rows, {subject} is off "
        f"by {100 * record[name]:.1f} percentage points on average, where chance alone would give "
        f"about {100 * floor:.1f}."
    )
    if f"calibrated_{name}" in record:
        text += f" After calibration it is off by {100 * record[f'calibrated_{name}']:.1f}."
    return text


def next_steps(record: Json) -> Iterator[str]:
    for failure in record.get("failures", ()):
        yield f"A limit that was set for this model isn't met: {failure}"
    prefix = "calibrated_" if "calibrator" in record else ""
    yield _main_step(record, record[f"{prefix}miscalibrated"])
    outcomes = {name: x[f"{prefix}miscalibrated"] for name, x in record.get("groups", {}).items()}
    if failing := [name for name, outcome in outcomes.items() if outcome]:
        yield (
            f"Don't rely on the probabilities for {listed(failing)}. If the groups err in "
            "different ways, one calibrator can't serve them all: fit one on each group's own "
            "rows."
        )
    if unclear := [name for name, outcome in outcomes.items() if outcome is None]:
        yield f"Collect more labelled rows for {listed(unclear)} before you trust the model there."
    yield from paragraphs.sacrifices(record)
    if record.get("warnings"):
        yield "Check the warnings below. If the file was misread, every result here is wrong."


def _main_step(record: Json, outcome: bool | None) -> str:
    if outcome is None:
        return (
            "Collect more labelled rows, and audit again. These can't rule out an error of "
            f"{100 * LARGE_ECE:.0f} percentage points."
        )
    if "calibrator" not in record:
        if not outcome:
            return (
                "Use the probabilities as they are, on data like this. Audit again when the data "
                "changes."
            )
        return (
            "Calibrate the model before anyone acts on its probabilities. That needs no "
            "retraining: run this audit again with `split` (or `validation=FILE`) and "
            "`calibrator='auto'`."
        )
    if not outcome:
        if record["miscalibrated"]:
            return (
                "Use the calibrated probabilities, not the raw ones. For the calibrator, "
                "`save_calibrator` (in Python, its save method) stores it, and calib-jax apply "
                "uses it on new predictions."
            )
        return "Use the probabilities on data like this, with or without the calibrator."
    key = "calibrated_positive_class_ece"
    ece = record[key if key in record else "calibrated_ece"]
    remedy = "Try `calibrator='auto'`."
    if "calibrator_reason" in record:
        remedy = "Fit it on more rows, or on rows more like the scored ones."
    if ece < _SMALL_ECE:
        return (
            f"Decide whether the remaining error matters: it is real, but averages only "
            f"{100 * ece:.1f} percentage points over all rows. {remedy}"
        )
    return f"This calibrator isn't enough. {remedy}"
