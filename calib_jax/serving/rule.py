"""The rule: all that turns a model's scores into an action."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calib_jax._utils.text import listed, numbered
from calib_jax.calibrators import AnswerCutoff, Calibrator, Cutoff, Identity
from calib_jax.calibrators.base import fitting_rows, from_json, one_of, to_json
from calib_jax.calibrators.origin import Origin
from calib_jax.errors import InputError
from calib_jax.serving import guarantees
from calib_jax.serving.answers import Answers, can_ask, cutoff_of, decide, with_unfamiliar
from calib_jax.serving.columns import columns_of


@dataclasses.dataclass(frozen=True)
class Rule:
    """Gives one answer for each row, or sends the row to a person with a reason.

    Attributes:
      calibrator: what the rule's file holds, with any prior, sets, decision threshold and cut-off.
    """

    calibrator: Calibrator

    def apply(
        self,
        logits: Any = None,
        *,
        probs: Any = None,
        confidence: Any = None,
        ids: Any = None,
        class_names: Sequence[str] | None = None,
        calibrated_by: str | None = None,
        num_members: int = 1,
        familiarity: Any = None,
    ) -> dict[str, np.ndarray]:
        """Computes the columns that `calib-jax apply` writes. Pass exactly one kind of scores.

        Args:
          logits: `[N, K]` logits. For two classes, `[N, 1]` holds the positive class's.
          probs: `[N, K]` or `[N, 1]` probabilities, likewise.
          confidence: `[N]` top probabilities, for a calibrator of the top label.
          ids: optional `[N]` identifiers, from which APS and RAPS take each row's random draw.
          class_names: the names of the K columns. They are matched to the rule's, and other
            classes are refused. Without them, the columns are taken in the rule's order.
          calibrated_by: that column's value, if these probabilities are another rule's output.
          num_members: the number of models whose probabilities you have averaged.
          familiarity: optional `[N]` p-values from `calib_jax.unfamiliar.Detector.p_values`. They
            add the column `unfamiliar`. With a cut-off or sets, such rows go to a person.

        Returns:
          `[N]` arrays by name: `answer`, `ask_a_person`, `reason`, `pred_label`, `confidence`,
          `prob_CLASS` for each class, and the others that docs/evaluate.md lists.

        Raises:
          InputError: if the scores are invalid, or not of the kind that the rule was fitted on.

        Example:
          >>> from calib_jax.calibrators import Temperature
          >>> cutoff = Cutoff(0.8, target_risk=0.05)
          >>> rule = Rule(Temperature(2.0, class_names=("cat", "dog"), cutoff=cutoff))
          >>> rule.apply(probs=[[0.9, 0.1], [0.4, 0.6]])["answer"].tolist()
          ['cat', '']
        """
        form, values = one_of(logits=logits, probs=probs, confidence=confidence)
        origin = Origin(num_members=num_members, calibrated_by=calibrated_by or None)
        self.calibrator.origin.require_same(origin, "the input")
        values, names = np.asarray(values), None
        if form != "confidence":
            values, names = self._in_own_order(form, values, class_names)
        if len(values):
            fitting_rows(form, values, np.zeros(len(values), int), None)  # to validate them
        if ids is not None and np.shape(ids) != (len(values),):
            raise InputError(f"ids must have one value for each of the {len(values):,} rows.")
        if familiarity is not None:
            familiarity = np.asarray(familiarity, float)
            is_valid = (familiarity >= 0) & (familiarity <= 1)
            if familiarity.shape != (len(values),) or not is_valid.all():
                raise InputError("familiarity must have a p-value from 0 to 1 for each row.")
        predicted = values.argmax(axis=1) if names else np.zeros(len(values), int)
        ids = None if ids is None else np.asarray(ids)
        answers = decide(self.calibrator, form, values, predicted, ids, keep_probs=True)
        return self.columns(with_unfamiliar(answers, self.calibrator, familiarity), names)

    def guarantees(self) -> list[str]:
        """Says what the rule promises.

        Returns:
          Sentences on its cut-off and its sets, or on why they promise nothing.
        """
        sentences = [*guarantees.of_cutoff(self.calibrator), *guarantees.of_sets(self.calibrator)]
        return list(dict.fromkeys(sentences))

    def columns(self, answers: Answers, class_names: Sequence[str] | None) -> dict[str, np.ndarray]:
        return columns_of(answers, class_names, self.calibrator, self.name)

    @property
    def cutoff(self) -> AnswerCutoff | Cutoff | None:
        return cutoff_of(self.calibrator)

    @property
    def can_ask(self) -> bool:
        return can_ask(self.calibrator)

    @functools.cached_property
    def name(self) -> str:
        """What `calibrated_by` says. Only what decides the probabilities goes into it."""
        calibrator = self.calibrator
        if isinstance(calibrator, Identity) and not calibrator.prior:
            return calibrator.origin.calibrated_by or ""
        others = {field.name for field in dataclasses.fields(Calibrator)} - {"prior"}
        own = {key: x for key, x in json.loads(to_json(calibrator)).items() if key not in others}
        return f"{calibrator.kind}-{hashlib.sha256(json.dumps(own).encode()).hexdigest()[:8]}"

    def _in_own_order(
        self, form: str, values: np.ndarray, class_names: Sequence[str] | None
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        if values.ndim != 2:
            raise InputError(
                f"{form} must have shape [rows, classes], got {values.shape}. Give one example as "
                "[1, classes], and the positive class's scores alone as [rows, 1]."
            )
        if values.shape[1] == 1:
            other = np.zeros_like(values) if form == "logits" else 1 - values
            values = np.hstack(
                [other, values] if self.calibrator.positive_class else [values, other]
            )
            class_names = None
        size = values.shape[1]
        given = None if class_names is None else tuple(map(str, class_names))
        own = self.calibrator.class_names or numbered(size)
        if len(own) != size or (given is not None and len(given) != size):
            raise InputError(
                f"The scores have {size} columns, for the classes {listed(given or own)}, and the "
                f"calibrator has {len(own)}."
            )
        if given is None or given == own:
            return values, own
        if sorted(given) == sorted(own):
            return values[:, [given.index(name) for name in own]], own
        if numbered(size) not in (own, given):
            raise InputError(
                f"The scores and the calibrator have different classes: {listed(given)} against "
                f"{listed(own)}."
            )
        return values, given if own == numbered(size) else own


def load(path: str | os.PathLike) -> Rule:
    """Loads a rule.

    Args:
      path: a JSON file from `--save_calibrator`, from `Calibrator.save` or from an export.

    Returns:
      The `Rule`.

    Raises:
      InputError: if the file is missing, or is not a valid calibrator.
    """
    if not Path(path).expanduser().is_file():
        raise InputError(f"There is no calibrator file {path}.")
    return Rule(from_json(Path(path).expanduser().read_bytes(), path))
