"""What a rule promises, in sentences. No other code states a guarantee."""

from calib_jax import conformal
from calib_jax._utils.text import listed, numbered
from calib_jax.calibrators import Calibrator, cutoff
from calib_jax.serving.answers import can_ask, cutoff_of, keeps_the_class

_BROKEN = "The rule's guarantee is broken: the rows that its audit scored clearly contradict it."


def of_cutoff(calibrator: Calibrator) -> list[str]:
    if not (rule := cutoff_of(calibrator)):
        return []
    risk, level = _percent(rule.target_risk), _percent(rule.level)
    if rule.accepts_nothing:
        return [
            f"Every row goes to a person: no cut-off keeps the error under {risk} with {level} "
            f"confidence. That takes at least {cutoff.rows_needed(rule.target_risk, rule.level):,} "
            "confident held-out rows with no error."
        ]
    if calibrator.guarantee_broken:
        return [_BROKEN]
    if not cutoff_covers_the_answers(calibrator):
        return [
            "The cut-off was fitted for the raw predictions, so it guarantees nothing about this "
            "rule's answers. Fit it again with `target_risk`."
        ]
    return [
        f"With {level} confidence, at most {risk} of the answers that don't go to a person are "
        f"wrong, over all classes together, {_premise(calibrator)}."
    ]


def of_sets(calibrator: Calibrator) -> list[str]:
    if not (rule := calibrator.prediction_sets):
        return []
    rate, needed = _percent(rule.coverage), conformal.rows_needed(rule.coverage)
    if rule.thresholds == (None,):
        return [
            "There are too few rows for prediction sets, so every set holds every class. A "
            f"coverage of {rate} needs a threshold from {needed:,} rows, and there were "
            f"{sum(rule.num_rows):,} beside the calibrator's."
        ]
    if calibrator.guarantee_broken:
        return [_BROKEN]
    scope = "for each class" if rule.per_class else "over all classes together"
    sentences = [
        f"Prediction sets ({rule.score.upper()}) hold the true class at least {rate} of the time "
        f"on average, {scope}, {_premise(calibrator)}. Their threshold comes from "
        f"{sum(rule.num_rows):,} rows that the calibrator didn't see."
    ]
    names = calibrator.class_names or numbered(rule.num_classes)
    if lacking := [names[k] for k, threshold in enumerate(rule.thresholds) if threshold is None]:
        sentences.append(
            f"These classes have too few rows for a threshold of their own (under {needed:,}), so "
            f"they are in every set, and the sets say nothing about them: {listed(lacking)}."
        )
    return sentences


def of_unfamiliar(calibrator: Calibrator) -> list[str]:
    """For a rule that is given p-values of familiarity, which scores alone don't have."""
    cutoff = cutoff_of(calibrator)
    action = " and go to a person" if can_ask(calibrator) else ""
    sentences = [
        f"Inputs unlike the training data are flagged as unfamiliar{action}. On average, so are at "
        f"most {_percent(calibrator.unfamiliar_rate)} of those like the held-out data. Nothing is "
        "promised about how many others are caught."
    ]
    is_beyond = calibrator.unfamiliar_rate > calibrator.cutoff_unfamiliar_rate
    if cutoff and not cutoff.accepts_nothing and is_beyond:
        sentences.append(
            "The cut-off was fitted without that flag, so its error rate counts the answers before "
            "the unfamiliar ones are withheld."
        )
    return sentences


def cutoff_covers_the_answers(calibrator: Calibrator) -> bool:
    """A cut-off on the raw confidence does so only if nothing else changes or withholds one."""
    has_other_rules = calibrator.prediction_sets or calibrator.decision_threshold is not None
    return bool(calibrator.answer_cutoff) or (keeps_the_class(calibrator) and not has_other_rules)


def _premise(calibrator: Calibrator) -> str:
    shift = " and the classes occur as the prior says" if calibrator.prior else ""
    return f"if new data is like the held-out data{shift}"


def _percent(rate: float) -> str:
    return f"{100 * rate:g}%"
