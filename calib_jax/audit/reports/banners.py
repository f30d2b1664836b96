"""The plain verdict that opens the page of an audit, a comparison or a run."""

from collections.abc import Sequence
from typing import NamedTuple

from calib_jax._utils.storage import Json
from calib_jax.audit.reports.display import STAGES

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


class Banner(NamedTuple):
    """A verdict for a reader who isn't a statistician.

    Attributes:
      outcome: "good", "bad" or "unclear", which sets the colour.
      status: whether the limits are met, if any were set.
    """

    outcome: str
    headline: str
    meaning: str
    status: str = ""

    def with_limits(self, limits: Sequence[Json]) -> "Banner":
        """A failed limit outweighs any verdict, and a met one never turns a bad verdict green."""
        if not limits:
            return self
        count, failed = len(limits), sum(not limit["passed"] for limit in limits)
        if failed:
            detail = f"{failed} of the {count} limits {'is' if failed == 1 else 'are'} not met"
            detail = "the limit is not met" if count == 1 else detail
            return self._replace(outcome="bad", status=f"Fail: {detail}")
        detail = {1: "the limit is", 2: "both limits are"}.get(count, f"all {count} limits are")
        outcome = "unclear" if self.outcome == "bad" else "good"
        return self._replace(outcome=outcome, status=f"Pass: {detail} met")


def of_calibration(record: Json) -> Banner:
    """`record` has an audit's keys for the verdict, the accuracy, the ECE and its noise floor."""
    headline = _HEADLINES[final := record["miscalibrated"]]
    if "calibrated_miscalibrated" in record:
        final = record["calibrated_miscalibrated"]
        is_new = final and not record["miscalibrated"]
        after = "After calibration, an error shows." if is_new else _AFTER_CALIBRATION[final]
        headline += f" {after}"
    return Banner({True: "bad", False: "good", None: "unclear"}[final], headline, _meaning(record))


def of_audit(record: Json) -> Banner:
    banner = of_calibration(record).with_limits(record.get("limits", ()))
    if not record.get("guarantee_broken"):
        return banner
    status = "Fail: the guarantee is broken on these rows"
    if record.get("limits"):
        _, _, detail = banner.status.partition(": ")
        status += f", {'and' if record['failures'] else 'though'} {detail}"
    return banner._replace(outcome="bad", status=status)


def _meaning(record: Json) -> str:
    """The size of the error, in plain words."""
    ece, floor, subject = "ece", "noise_floor", "its confidence in its own answer"
    if "positive_class" in record:
        ece, floor = "positive_class_ece", "positive_class_noise_floor"
        subject = f"the probability that it gives {record['positive_class']!r}"
    stages = {
        title.lower(): [100 * record[prefix + key] for key in (ece, floor, f"{floor}_high")]
        for prefix, title in STAGES.items()
        if prefix + ece in record
    }
    error, usual, high = stages["raw"]
    sentences = [
        f"The model is right {record['accuracy']:.1%} of the time. Over all rows, {subject} is off "
        f"by {error:.1f} percentage points on average, where chance alone would give about "
        f"{usual:.1f} (the noise floor) and seldom more than {high:.1f}."
    ]
    is_noise = {stage: x[0] <= x[2] for stage, x in stages.items()}
    if "calibrated" in stages:
        after, usual_after, _ = stages["calibrated"]
        sentences.append(
            f"After calibration it is off by {after:.1f}, for a noise floor of {usual_after:.1f}."
        )
        if all(is_noise.values()):
            sentences.append("Both figures are within noise, so neither is better than the other.")
        elif abs(after - error) <= high - usual:
            sentences.append("The two figures differ by less than the noise in either.")
    for prefix, stage in reversed(STAGES.items()):
        if record.get(f"{prefix}miscalibrated") and is_noise[stage.lower()]:
            places = "a group, a class" if "groups" in record else "a class"
            sentences.append(
                f"The {stage.lower()} error shows in {places} or a range of probabilities, not in "
                "that average."
            )
            break
    return " ".join(sentences)
